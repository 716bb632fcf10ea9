"""Learning from one domain: a matte of what stays still, windows, and a held-out score."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from blockrl.algorithms.goal.replay.windows import windows
from blockrl.algorithms.pasf_grounded.offline.heading import heading_errors
from blockrl.algorithms.pasf_grounded.segmentation.still_matte import StillMatte
from blockrl.envs.goal.layout import ObservationLayout
from blockrl.envs.goal.rollouts import Recording, play, replaying
from tests.algorithms.goal_toys import HORIZON, Slider, toy_run
from tests.algorithms.grounded.test_grounded import SMALL, share_of_do_nothing


@pytest.mark.parametrize(("noise", "flicker"), [(0, 0), (3, 0), (2, 0.2)])
def test_an_object_that_rests_most_of_the_time_is_not_taken_for_scenery(noise, flicker):
    rng = np.random.default_rng(0)
    frames = np.tile(100 + 15 * rng.random((48, 48, 3)), (100, 1, 1, 1))
    covered = np.zeros((100, 48, 48), bool)
    for mask, corner in zip(
        covered, [(20, 20)] * 70 + [*rng.integers(40, size=(30, 2))], strict=True
    ):
        mask[corner[0] : corner[0] + 7, corner[1] : corner[1] + 7] = True
    frames[covered] = (190, 60, 60)
    frames *= 1 + flicker * rng.uniform(-1, 1, (100, 1, 1, 3))
    views = torch.tensor(frames + noise * rng.standard_normal(frames.shape)).byte()[None]
    matte = StillMatte((48, 48, 3))

    assert matte.fit(views)[1] > 0.95
    opacity = matte(views)[..., 3] / 255
    assert opacity[covered].mean() > 0.95 and opacity[~covered].mean() < 0.01


def test_windows_cover_long_episodes_and_pad_short_ones():
    def recording(steps):
        counts = np.arange(steps + 1)
        return Recording(counts.astype("u1"), counts[:, None], np.float32(counts[1:, None]))

    batch = windows([recording(9), recording(2)], 4, np.float32([-0.5]))

    assert batch["frames"][:, [0, -1]].tolist() == [[0, 4], [2, 6], [5, 9], [0, 2]]
    assert np.array_equal(batch["actions"][:3, :, 0], batch["frames"][:3, 1:])
    assert batch["actions"][3, :, 0].tolist() == [1, 2, -0.5, -0.5]
    assert batch["frames"][3].tolist() == batch["proprio"][3, :, 0].tolist() == [0, 1, 2, 2, 2]


def constant_policy(action):
    """Return what `heading_errors` needs of a policy, for one that always takes this action."""
    return SimpleNamespace(
        layout=ObservationLayout.of_rgb((48, 48, 3)),
        encode_goals=lambda frames: torch.zeros(len(frames), 1),
        blank_memory=lambda count: {},
        step=lambda frames, *_: (torch.tensor(action).expand(len(frames), -1), None, {}),
    )


def test_the_heading_error_is_relative_to_the_best_constant_action_on_real_steps():
    # Three windows head along x and one along y, so the best constant heads along (3, 1).
    actions = np.float32([[1, 0]] * 3 + [[0, 1]] * 2)[:, None].repeat(4, axis=1)
    batch = {"frames": np.zeros((5, 5, 48, 48, 3), "u1"), "proprio": np.zeros((5, 5, 0), "f")}
    batch |= {"actions": actions, "lengths": np.array([4, 4, 4, 4, 0])}
    best = 1 - 10**0.5 / 4

    found = heading_errors(constant_policy([1.0, 0.0]), batch, np.zeros(2, "f"))

    expected = {"recorded": 0.25 / best, "do_nothing": 1 / best, "constant": 1}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.01)


def share_and_held_out_error_by_gain(seed):
    task = Slider(domains=["train/0", "test/0", "test/1"])
    actions = np.float32(np.random.default_rng(0).uniform(-1, 1, (12, HORIZON, 1)))
    held_out = vars(play(task, "train/0", range(12), replaying(actions), HORIZON))
    run = toy_run("pasf-grounded", task, **SMALL, seed=seed, lost_above=None)
    run.step()
    found, model = [], run.trainer.policy.planner.model
    layer = model.weights[-1], model.biases[-1]
    usual = [part.clone() for part in layer]
    # With a model in which nothing moves it idles, and with a reversed one it flees.
    for gain in (1, 0, -1):
        for last, trained in zip(layer, usual, strict=True):
            last.copy_(gain * trained)
        with torch.no_grad():
            errors = heading_errors(run.trainer.policy, held_out, np.zeros(1, "f"))
        found.append((share_of_do_nothing(run, "test"), errors["pasted"]))
    return found


def test_one_look_carries_over_by_pasting_and_the_held_out_score_tells():
    found = np.array([share_and_held_out_error_by_gain(seed) for seed in range(3)])

    assert (np.median(found[:, 0], axis=0) < 0.25).all()
    assert (np.diff(found, axis=1) > 0.3).all()
