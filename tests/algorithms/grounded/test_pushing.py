"""The pusher, on discs whose places are known: its law, its fit, and its memory."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn.functional import normalize

from blockrl.algorithms.pasf_grounded.control import contacts
from blockrl.algorithms.pasf_grounded.control.policy import GroundedActor, GroundedPolicy
from blockrl.algorithms.pasf_grounded.control.pushing import Pusher
from blockrl.algorithms.pasf_grounded.segmentation import objects
from blockrl.platform.policies.export import export_onnx
from tests.algorithms.goal_toys import LAYOUT, draw

RADIUS = 0.4
CENTRE = torch.tensor([[-1.5, 0.3, 0], [0.2, 1.1, 0], [0.1, -0.2, -0.5]])
"""A mirrored, skewed camera, and a third axis that lifts the hand."""


def uniform(*shape, seed=0):
    return 2 * torch.rand(shape, generator=torch.Generator().manual_seed(seed)) - 1


def fitted():
    pusher = Pusher(3)
    pusher.fit(CENTRE, torch.eye(3, 2), torch.tensor(RADIUS))
    return pusher


def places_of(middles):
    return (middles - CENTRE[2, :2]) @ CENTRE[:2, :2].inverse()


def step(hands, middles, actions):
    hands = hands + 0.2 * actions
    sides = middles - hands[:, None, :2]
    low = (hands[:, None, 2:] - CENTRE[2, 2]).abs() < 0.2
    depths = (RADIUS - sides.norm(dim=-1, keepdim=True)).clamp(min=0)
    return hands, middles + low * depths * normalize(sides, dim=-1)


@pytest.mark.parametrize(("starts", "most"), [([[0.9, 0]], 0.12), ([[-0.9, 0], [0.9, 0]], 0.2)])
def test_it_brings_discs_to_goals_on_every_side_and_then_the_hand_to_its_own(starts, most):
    middles, pusher = torch.tensor(starts).expand(64, -1, -1), fitted()
    goals, hands = middles + 0.6 * uniform(*middles.shape), torch.zeros(64, 3)
    rest, found = torch.tensor([0, 1.8, 0.3]).expand(64, -1), torch.ones(len(starts))
    for _ in range(120):
        actions = pusher(hands, rest, places_of(middles), places_of(goals), found).tanh()
        hands, middles = step(hands, middles, actions)

    assert (middles - goals).norm(dim=-1).quantile(0.9) < most
    assert (hands - rest).norm(dim=-1).median() < 0.01


@pytest.mark.parametrize("relative_goal", [False, True])
def test_the_actor_pushes_towards_the_goal_once_the_pusher_is_fitted(relative_goal):
    actor = GroundedActor(5, [8], 3, relative_goal, 0, objects=1)
    actor.relations.find(1)
    actor.relations.pusher = fitted()
    # The hand touches the disc from the left, at its height, and the goal lies to the right.
    hands = torch.tensor([[-RADIUS, 0, CENTRE[2, 2]]])
    disc, goal = (places_of(torch.tensor([[[x, 0.0]]]))[:, 0] for x in (0, 2))

    ((along, across, _),) = actor(actor.states(*(torch.cat([hands, x], 1) for x in (disc, goal))))

    assert along > 0.5 and abs(across) < 0.05


def test_the_fit_finds_the_disc_and_the_table_among_false_moves():
    places, ways = uniform(300, 2), normalize(uniform(300, 2, seed=1), dim=1)
    hands = places @ CENTRE[:2] + CENTRE[2] + 0.05 * uniform(300, 3, seed=2)
    hands[:, :2] -= RADIUS * ways
    hands[:, 2] += 0.1 + 0.1 * places[:, 1]
    hands[:100] = 2 * uniform(100, 3, seed=3)
    visited = 2 * uniform(2000, 3, seed=4)
    visited[:, 2].clamp_(min=CENTRE[2, 2])

    centre, plane, radius = contacts.fit_disc(
        places, ways @ CENTRE[:2, :2].inverse(), hands, visited
    )

    assert torch.allclose(centre, CENTRE, atol=0.03) and radius == pytest.approx(RADIUS, abs=0.02)
    assert torch.allclose(plane @ plane.T, torch.diag(torch.tensor([1.0, 1, 0])), atol=1e-5)


def test_a_hidden_disc_is_followed_by_the_hand_that_pushes_it():
    pusher, hands, middles = fitted(), torch.tensor([[0.0, 0, -0.5]]), torch.tensor([[[0.6, 0]]])
    tracked, elsewhere = places_of(middles), torch.full((1, 1, 2), 3.0)
    for _ in range(8):
        hands, middles = step(hands, middles, torch.tensor([[1.0, 0, 0]]))
        tracked = pusher.track(hands, tracked, elsewhere, torch.tensor([[9.0]]))

    assert middles[0, 0, 0] == pytest.approx(2) and (tracked - places_of(middles)).norm() < 0.06
    assert torch.allclose(pusher.track(hands, tracked, elsewhere, torch.zeros(1, 1)), elsewhere)


def test_a_weaker_blob_does_not_move_an_object():
    masks = torch.zeros(1, 48, 48)
    masks[0, 30:33, 10:13] = masks[0, 2:4, 40:42] = 1

    assert objects.strongest(masks, 1, 9, 3).nonzero()[:, 1:].float().mean(0).tolist() == [31, 11]
    assert objects.strongest(masks, 2, 18, 3).equal(masks)


def test_a_long_object_is_kept_whole_and_still_parted_from_a_rare_blob():
    bars = torch.zeros(5, 48, 48)
    bars[:, 30:32, 10:34] = 1
    masks = bars.clone()
    masks[0, :2, 40:42] = 1

    length = objects.usual_length(masks, 1)

    assert length == 24
    assert objects.strongest(masks, 1, 48, length).equal(bars)


def test_the_gap_between_two_objects_is_no_part_of_their_length():
    masks = torch.zeros(1, 48, 48)
    masks[0, 4:8, 4:8] = masks[0, 36:40, 30:34] = 1

    assert objects.usual_length(masks, 2) == 5


def test_onnx_remembers_as_the_policy_does(tmp_path):
    torch.manual_seed(0)
    sizes = {"latent_size": 5, "channels": 4, "related_objects": 1, "hidden": [8]}
    bounds = {"action_low": [-1] * 3, "action_high": [1] * 3, "relative_goal": True}
    layout = {"encoder": "spatial-softmax", "layout": LAYOUT.model_dump(mode="json")}
    policy = GroundedPolicy(sizes | bounds | layout).eval()
    policy.actor.relations.pusher = fitted()
    policy.actor.relations.find(1)
    policy = GroundedPolicy.restore(policy.snapshot())
    export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state = {"earlier_latents": np.zeros((1, 1, 5), "f"), "started": np.zeros(1, "f")}
    actions = []
    for frame in draw(np.zeros(3), "train/0"):
        images = {"observation": frame, "desired_goal": frame[::-1].copy()}
        action, *later = session.run(None, {k: v[None] for k, v in images.items()} | state)
        state = dict(zip(state, later, strict=True))
        actions.append(policy.act(images))
        assert np.allclose(action[0], actions[-1], atol=1e-4)
        state["earlier_latents"][0, 0, 3:] += 1
        policy._memory["earlier_latents"] = torch.tensor(state["earlier_latents"])

    assert not np.allclose(actions[0], actions[1], atol=1e-3)


def test_a_misjudged_height_makes_it_lean_gently_and_a_great_one_dive():
    def down(above):
        hands, goals = torch.tensor([[-0.5, 0, CENTRE[2, 2] + above]]), torch.tensor([[[0.1, 0]]])
        middles = places_of(torch.zeros(1, 1, 2))
        return -fitted()(hands, hands, middles, places_of(2 * goals), torch.ones(1)).tanh()[0, 2]

    assert 0 < down(0.15) < 0.2 and down(1.0) > 0.9
