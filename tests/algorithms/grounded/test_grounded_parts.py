"""The mathematics of pasf-grounded, on cases whose answers can be worked out."""

import math

import numpy as np
import pytest
import torch

from blockrl.algorithms.pasf_grounded.augmentation.randomisation import DomainRandomiser
from blockrl.algorithms.pasf_grounded.control import contacts
from blockrl.algorithms.pasf_grounded.control.geometry import rectified
from blockrl.algorithms.pasf_grounded.control.planner import Planner
from blockrl.algorithms.pasf_grounded.control.relations import Detours, Relations
from blockrl.algorithms.pasf_grounded.control.routes import route_lengths
from blockrl.algorithms.pasf_grounded.perception import eigenmap, losses
from blockrl.algorithms.pasf_grounded.segmentation import objects
from blockrl.algorithms.pasf_grounded.segmentation.matte import Matte
from blockrl.algorithms.pasf_grounded.segmentation.segmenter import (
    OBJECT,
    ROBOT,
    SCENERY,
    evidence,
    uncovered,
)

WALLS = torch.tensor([[0.0, 200, 200], [200, 200, 0], [200, 0, 200]])[:, None, None, None]
PAINT = torch.tensor([200.0, 120, 40])


def sliding_bar(steps=30):
    """Return its opacity, with a half-covered column at each side."""
    columns = torch.arange(48) - torch.linspace(6, 42, steps).round()[:, None]
    return (3.5 - columns.abs()).clamp(0, 1)[:, None, :, None].expand(-1, 48, -1, -1)


@pytest.mark.parametrize(
    ("gains", "noise", "error"), [((1, 1, 1), 0, 0.1), ((0.8, 1, 1.2), 5, 0.2)]
)
def test_the_matte_finds_each_pixels_opacity_under_other_light_and_noise(gains, noise, error):
    opacity, lights = sliding_bar(), torch.tensor(gains)[:, None, None, None, None]
    views = torch.lerp(WALLS, lights * PAINT, opacity)
    views += noise * torch.randn(views.shape, generator=torch.Generator().manual_seed(0))
    views, matte = views.clamp(0, 255).byte(), Matte(3, (48, 48, 3))

    agreement, background = matte.fit(views)

    colours, found = matte(views).float().split(3, dim=-1)
    assert agreement > 0.9 and background == 1
    assert (found / 255 - opacity).abs().quantile(0.99) < error
    assert (colours - PAINT)[opacity[..., 0] == 1].abs().mean() < 4


def test_a_robot_in_other_paint_in_each_domain_is_not_cut_out():
    stripes = 255 * torch.rand(3, 1, 48, 1, 3, generator=torch.Generator().manual_seed(0)).round()
    views, matte = torch.lerp(WALLS, stripes, sliding_bar().floor()).byte(), Matte(3, (48, 48, 3))

    agreement, background = matte.fit(views)

    assert agreement < 0.5 and background == 0
    assert (matte(views)[..., 3] == 255).all()


def test_what_stays_when_the_hand_leaves_is_an_object_even_in_the_robots_colour():
    hands, episodes = torch.arange(200) % 10, torch.arange(200) // 10
    cutouts, rows = torch.zeros(200, 3, 20, 4, dtype=torch.uint8), torch.arange(200)
    cutouts[rows, 0, hands] = cutouts[rows, 1, episodes] = 255

    (labels,) = evidence(cutouts, hands[:, None].float(), episodes, rows[73:74], torch.Generator())

    assert (labels[0, 3], labels[1, 7]) == (ROBOT, OBJECT)
    assert (labels == SCENERY).sum() == 58


def squares(*frames):
    """Return the classes' probabilities, given each frame's squares as (class, left edge)."""
    classes = torch.full((len(frames), 48, 48), SCENERY)
    for picture, found in zip(classes, frames, strict=True):
        for kind, left in found:
            picture[21:27, left : left + 6] = kind
    return torch.nn.functional.one_hot(classes, 3).permute(0, 3, 1, 2).float()


def across(probs, count, cutouts=None):
    cutouts = torch.zeros(len(probs), 48, 48, 4) if cutouts is None else cutouts
    described = objects.describe(probs, cutouts, count, area=36 * count, length=8)
    places = objects.in_order(described, objects.principal_axis(described))
    return (24 * places[..., 0] + 21).round().tolist()


def test_an_object_stays_in_its_place_while_the_robot_hides_it_and_not_once_it_has_moved():
    frames = [(OBJECT, 10)], [(OBJECT, 10), (ROBOT, 14)], [(ROBOT, 10)], [(OBJECT, 12)]

    assert across(squares(*frames), 1) == [[10], [10], [10], [12]]


def test_two_objects_that_look_alike_are_counted_and_placed_even_where_they_touch():
    probs = squares(*([(OBJECT, 5), (OBJECT, left)] for left in (30, 20, 11)))

    assert objects.count_objects(objects.solid(probs), most=8) == 2
    assert objects.count_objects(objects.solid(probs), most=1) == 1
    assert [sorted(row) for row in across(probs, 2)] == [[5, 30], [5, 20], [5, 11]]


def test_two_objects_that_look_different_keep_their_order_when_they_change_places():
    probs, cutouts = squares(*[[(OBJECT, 14), (OBJECT, 28)]] * 2), torch.zeros(2, 48, 48, 4)
    cutouts[0, :, :24, 0] = cutouts[0, :, 24:, 2] = 255
    cutouts[1] = cutouts[0].flip(1)

    first, second = across(probs, 2, cutouts)

    assert sorted(first) == [14, 28] and second == first[::-1]


def test_places_that_follow_the_hand_or_are_seldom_seen_are_not_an_objects():
    hands, free = torch.rand(2, 1000, 2, generator=torch.Generator().manual_seed(0))
    seldom = free.masked_fill(hands[:, :1] < 0.9, torch.nan)

    found = [
        objects.loose(places[:, None], hands, torch.arange(1000) // 10)
        for places in (free, hands.square(), 0.01 * free, seldom)
    ]

    assert found == [True, False, False, False]


def test_what_never_rests_is_no_object():
    steps = 0.1 * torch.randn(5, 40, 1, 2, generator=torch.Generator().manual_seed(0))
    shoved = steps * (torch.arange(40) % 4 == 0)[:, None, None]

    assert objects.resting(shoved.cumsum(1)) and not objects.resting(steps.cumsum(1))


def test_a_push_that_was_hidden_is_spread_over_the_hidden_steps():
    places = torch.tensor([0.0, 0, 0, 0, 0, 0, 1, 1, 1, 1, torch.nan])[:, None, None].repeat(
        1, 1, 2
    )
    shown = torch.tensor([1.0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 0])

    hidden, seen = (objects.smoothed(places, x)[:, 0, 0] for x in (shown, torch.ones(11)))

    assert hidden[2:8].diff().min() > 0.1 and hidden[-1].isnan()
    assert hidden[[0, 9]].tolist() == pytest.approx([0, 1], abs=0.01)
    assert seen[6] - seen[5] > 0.8


def test_invented_scenery_runs_from_dark_to_light_and_some_of_it_changes_before_the_goal():
    randomiser = DomainRandomiser(200, 48, torch.ones(1, 3), torch.Generator().manual_seed(0))

    frames, goals = randomiser.scenery()

    light, changed = frames.mean((1, 2, 3)), (frames != goals).flatten(1).any(1).float().mean()
    assert light.min() < 0.25 and light.max() > 0.65
    assert 0.2 < changed < 0.6


def test_the_place_of_contact_is_found_among_stray_rows_and_probes_steer_there():
    generator = torch.Generator().manual_seed(0)
    places, moves = torch.randn(2, 200, 2, generator=generator)
    hands = 2 * places.flip(1) + 0.5 - 0.3 * moves.flip(1) / moves.norm(dim=1, keepdim=True)
    hands[:40] = 5 * torch.randn(40, 2, generator=generator)
    relations = Relations(axes=2, objects=1)
    relations.contact, lead = contacts.fit(places, moves, hands, torch.ones(200, 1))
    relations.find(1)
    relations.probing += 1
    latents = torch.tensor([[0.0, 2, 0.5, 0]]).repeat(100, 1)

    actions = Detours(relations, np.random.default_rng(0), 1, 100)(0, latents, torch.zeros(100, 2))

    assert relations.reaches(latents)[0, 0].tolist() == pytest.approx([0.5, -0.5], abs=0.02)
    assert lead.flatten().tolist() == pytest.approx([0, 0.3, 0.3, 0], abs=0.02)
    assert actions.median(0).values.tolist() == [1, -1]


def test_an_object_that_slides_on_or_is_hidden_says_little_of_where_the_hand_is():
    moving = torch.tensor([0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0]).bool()[:, None]
    shown = torch.ones(len(moving)).index_fill(0, torch.tensor(8), 0.3)

    onset, second, third, hidden = contacts.touched(moving, shown)[moving]

    assert onset > 3 * second > 3 * third > 3 * hidden > 0


def test_contacts_seen_at_a_slant_give_the_view_from_above():
    generator = torch.Generator().manual_seed(0)
    table, moves = 2 * torch.rand(2, 300, 2, generator=generator) - 1
    hands = table - 0.2 * moves / moves.norm(dim=1, keepdim=True)
    camera = torch.tensor([[1.0, 0, 0], [0, 0.6, 0.25]])
    places, before = (rectified(at, camera) for at in (table, table - 0.05 * moves))

    found = contacts.fit_homography(before, places, hands, torch.ones(300, 1))

    def error(seen):
        return (seen * table.norm() / seen.norm() - table).norm(dim=1).mean()

    assert error(rectified(places, found)) < 0.02 < 0.1 < error(places)


@pytest.mark.parametrize("plane", [[[2.0], [0]], [[0, 2.0, 0], [2, 0, 0]]])
def test_the_hand_stands_just_clear_of_an_object_whose_lead_noise_has_shrunk_one_way(plane):
    centre = torch.nn.functional.pad(torch.tensor(plane), (0, 0, 0, 1))

    lead = contacts.standing_off(centre, torch.tensor([[0.3], [0.1]]) * centre[:2] / 2)

    assert lead.flatten().tolist() == pytest.approx((0.36 * centre[:2] / 2).flatten().tolist())


def test_sums_explain_a_latent_that_follows_its_action_at_any_gain():
    sums, other = torch.randn(2, 5000, generator=torch.Generator().manual_seed(0))
    moves = torch.stack([0.3 * sums, sums + other, other, -sums], dim=1)

    found = losses.explained(moves, sums[:, None].expand(-1, 4))

    assert found.tolist() == pytest.approx([1, 0.5, 0, 0], abs=0.03)


def test_time_contrast_is_chance_on_a_collapsed_code_and_zero_on_a_spread_one():
    spread = 10 * torch.arange(8.0)[:, None]

    assert losses.time_contrast(0 * spread, 0 * spread) == pytest.approx(math.log(8))
    assert losses.time_contrast(spread, spread) == pytest.approx(0)


@pytest.mark.parametrize("most_states", [4096, 150])
def test_the_eigenmap_keeps_the_sides_of_a_hinge_apart_and_in_order(monkeypatch, most_states):
    monkeypatch.setattr(eigenmap, "_MOST_STATES", most_states)
    phases = torch.rand(20, 1, generator=torch.Generator().manual_seed(0))
    angles = 2 * (7 * phases + torch.arange(25) / 4).sin().flatten()
    links = torch.stack([angles.cos(), angles.sin()], 1)[:, None] * torch.arange(20)[:, None]
    rows, columns = (24 + links).long().unbind(-1)
    cutouts = torch.zeros((500, 48, 48, 4), dtype=torch.uint8)
    cutouts[torch.arange(500)[:, None], rows, columns] = 255

    slowest = eigenmap.eigenmap(cutouts, torch.arange(500).view(20, 25), 3)[..., -1].flatten()

    assert torch.stack([slowest, angles]).corrcoef()[0, 1].abs() > 0.95


def test_episodes_that_keep_to_themselves_do_not_cross():
    cutouts = torch.arange(200.0)[:, None, None, None].expand(-1, 48, 48, 4)

    assert eigenmap.crossing(cutouts, torch.arange(200).view(4, 50)) < 0.05
    assert eigenmap.crossing(cutouts, torch.arange(200).view(10, 20).T) > 0.85


def test_an_eigenmap_of_two_states_that_look_the_same_is_finite():
    found = eigenmap.eigenmap(torch.zeros((2, 48, 48, 4)), torch.tensor([[0, 1]]), 6)

    assert found.shape == (2, 6) and found.isfinite().all()


def test_a_maps_error_is_least_when_its_mean_is_the_place():
    grid = torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    logits = torch.tensor([[[0.75, 0.25, 1e-9, 1e-9]]] * 2).log().requires_grad_()

    error = losses.map_error(logits, torch.tensor([[[0.25, 0]], [[torch.nan] * 2]]), grid)
    error.backward()

    assert 2 * error.item() == pytest.approx(-0.75 * math.log(0.75) - 0.25 * math.log(0.25))
    assert logits.grad.abs().max() < 1e-6


def test_a_place_that_is_nine_times_as_common_is_about_nine_times_as_dense():
    density = losses.log_density(torch.tensor([[0.0]] * 180 + [[1.0]] * 20)).exp()

    assert (density[0], density[-1]) == pytest.approx((181, 21))


def test_a_hidden_object_is_where_the_model_expects_it_and_the_hand_where_it_is_seen():
    relations = Relations(axes=1, objects=2)
    relations.find(2)
    planner = Planner({"model_hidden": [4], "members": 1, "plan_steps": 2}, 5, relations)
    memory = planner.blank_memory(2) | {"started": torch.tensor([1.0, 0])}
    keypoint_std = torch.tensor([[9.0, 0.1]] * 2)

    later, first = planner.track(relations, torch.ones(2, 5), keypoint_std, memory)

    assert later.tolist() == pytest.approx([1, 0, 0, 1, 1], abs=1e-3) and first.tolist() == [1] * 5


def test_a_route_follows_the_visited_states_and_is_straight_where_none_leads():
    angles = torch.linspace(0.4, 2 * torch.pi - 0.4, 200)
    horseshoe = torch.stack([angles.cos(), angles.sin()], dim=1)
    places = torch.cat([horseshoe, torch.tensor([5.0, 0]) + horseshoe[:20]])

    lengths = route_lengths(places)[0, [199, 200]]

    assert lengths.tolist() == pytest.approx([2 * torch.pi - 0.8, 5], rel=0.01)


@pytest.mark.parametrize("lid_shows", [True, False])
def test_what_a_lid_uncovers_is_no_object_unless_nothing_else_is(lid_shows):
    cutouts = torch.zeros(12, 48, 48, 4, dtype=torch.uint8)
    inside = torch.zeros(12, 48, 48, dtype=torch.bool)
    for episode in range(12):
        edge = 10 + 2 * episode
        cutouts[episode, 20:28, 10:18] = torch.tensor([90, 60, 20, 255])
        cutouts[episode, 20:28, edge : edge + 8] = lid_shows * torch.tensor([20, 200, 200, 255])
        inside[episode, 20:28, 10 : min(edge, 18)] = True

    found = uncovered(cutouts, cutouts[..., 3] > 0, torch.arange(12))

    assert found.equal(inside & lid_shows)
