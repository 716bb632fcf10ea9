"""The mathematics of format 1's pasf-grounded, on cases whose answers can be worked out."""

import math

import pytest
import torch

from blockrl.algorithms.goal.keypoints import COLOURS, colour_bins
from blockrl.algorithms.pasf_grounded.format_1 import looks, losses, objects


def walls(*colours):
    return torch.tensor(colours, dtype=torch.uint8)[:, None, None, None].repeat(1, 1, 48, 48, 1)


def test_the_foreground_is_where_no_channel_differs_by_the_tolerance():
    views = walls((0, 0, 0), (200, 0, 0), (0, 0, 0))
    views[:, 0, 0, :3] = 100
    views[2, 0, 0, 1, 2], views[2, 0, 0, 2, 2] = 114, 115

    assert looks.foreground(views).nonzero().tolist() == [[0, 0, 0], [0, 0, 1]]


def test_agreed_motion_leaves_out_what_moves_in_one_domain_alone():
    before, after = walls((0, 0, 0), (200, 0, 0)), walls((50, 0, 0), (200, 0, 0))
    after[:, 0, 0, :3] = 255
    after[0, 0, 1, 0], after[1, 0, 1, 0] = 100, 150

    assert looks.agreed_motion(before, after) == 3 / 4


def test_pasting_keeps_the_foreground_and_nothing_else():
    frames, backs = torch.randint(256, (2, 5, 48, 48, 3), dtype=torch.uint8)
    kept = torch.rand(5, 48, 48, 1) < 0.5

    pasted = looks.paste(frames, 255 * kept.byte(), backs)

    assert torch.equal(pasted, torch.where(kept, frames, backs))


def test_invented_looks_run_from_dark_to_light_and_from_smooth_to_grainy():
    pictures = looks.invent_looks(
        300, 48, torch.zeros(COLOURS), torch.Generator().manual_seed(0)
    ).float()

    light, grain = pictures.mean((1, 2, 3)), pictures.diff(dim=2).abs().mean((1, 2, 3))

    assert light.min() < 50 and light.max() > 150
    assert grain.max() > 4 * grain.min()


def test_the_palette_holds_the_foregrounds_colours_and_some_looks_borrow_them():
    frames = walls((0, 0, 0))[0]
    frames[:, :8] = torch.tensor([250, 0, 250])
    bins, generator = colour_bins(frames), torch.Generator().manual_seed(0)

    palette = objects.palette(bins, frames.any(-1).bool())

    def magenta(palette):
        red, green, blue = looks.invent_looks(500, 48, palette, generator).unbind(-1)
        return ((red > 200) & (green < 50) & (blue > 200)).float().mean()

    assert palette.nonzero().tolist() == [[bins[0, 0, 0]]] and palette.max() > 0.99
    assert magenta(palette) > 3 * magenta(0 * palette)


def test_a_sum_stops_at_a_limit_and_comes_back_from_there():
    starts, actions = torch.zeros(1, 2), torch.tensor([[[1.0, 1], [1, 1], [1, 1], [-1, -1]]])
    limits = torch.tensor([[-9, -9], [0.3, 9]])

    assert losses.dead_reckon(starts, actions, limits)[0].tolist() == pytest.approx([0.1, 0.4])
    assert not starts.any()


def test_limits_leave_out_a_stray_latent():
    latents = torch.cat([torch.linspace(0, 1, 199), torch.tensor([50.0])])[:, None]

    assert losses.visited_limits(latents).flatten().tolist() == pytest.approx([0, 1], abs=0.02)


@pytest.mark.parametrize(("gain", "share"), [(1, 1), (0.5, 0.75), (0, 0)])
def test_explained_motion(gain, share):
    reckoned = torch.randn(20, 3)

    assert losses.explained_motion(gain * reckoned, reckoned) == pytest.approx(share, abs=1e-6)


def test_a_hidden_object_asks_for_nothing():
    found = torch.ones(2, 1, 2, requires_grad=True)

    loss = losses.misplacement(found, torch.tensor([[[0.0, 0.0]], [[torch.nan, torch.nan]]]))
    loss.backward()

    assert loss.item() == pytest.approx((1 - 0.05 / 2) / 2)
    assert found.grad[0].all() and not found.grad[1].any()


def test_an_outline_is_right_when_each_cell_gives_the_foregrounds_share():
    masks = torch.zeros(1, 48, 48, dtype=torch.bool)
    masks[0, :24, 24:30] = True
    logits = torch.tensor([[-30, math.log(1 / 3), -30, -30]], requires_grad=True)

    losses.outline_error(logits, masks).backward()

    assert logits.grad.abs().max() < 1e-6


def test_a_part_holds_an_objects_shades_and_no_other_hue():
    lit, shaded, other = (240, 120, 0), (140, 70, 0), (0, 200, 200)
    bins = colour_bins(torch.tensor([lit, lit, shaded, other], dtype=torch.uint8))

    assert objects.colour_parts(bins)[:, bins].tolist() == [[1, 1, 1, 0], [0, 0, 0, 1]]


def test_a_centre_is_across_then_down_and_only_of_the_foreground():
    bins, masks = (
        torch.zeros(2, 48, 48, dtype=torch.int32),
        torch.zeros(2, 48, 48, dtype=torch.bool),
    )
    masks[0, :, -1] = True
    part = torch.ones(1, COLOURS, dtype=torch.bool)

    seen, hidden = objects.centres(bins, masks, part)[:, 0]

    assert seen.tolist() == pytest.approx([1, 0], abs=1e-6)
    assert hidden.isnan().all()


def test_an_object_is_what_often_rests_and_moves_apart_from_the_hand():
    generator = torch.Generator().manual_seed(0)
    hands, loose, jitter = torch.rand(3, 1000, 2, generator=generator)
    seldom = loose.masked_fill(hands[:, :1] < 0.9, torch.nan)
    elbow = loose.flip(0)
    parts = [hands.square(), 0.01 * jitter, seldom, hands + loose, loose, elbow]
    places = torch.stack(parts, dim=1)
    next_places = places + 0.1 * (torch.arange(1000) % 2)[:, None, None]
    next_places[:, -1] = elbow + 0.1

    chosen = objects.choose_objects(places, next_places, hands, torch.arange(1000) // 10, most=8)

    assert chosen.tolist() == [4, 3]
