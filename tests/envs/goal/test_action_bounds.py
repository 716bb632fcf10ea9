"""A policy's action bounds follow the play in its logs, and no accident in them."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from blockrl.envs.common.errors import InputError
from blockrl.envs.datasets.actions import bounds, matching_columns, offsets
from blockrl.envs.datasets.audit import audit
from blockrl.envs.datasets.env_settings import DatasetEnvSettings
from blockrl.envs.datasets.logs import Logs, Piece, task_spec_of
from blockrl.envs.datasets.minari import MinariWriter
from blockrl.envs.datasets.settings import DataSettings

EPISODES, STEPS = 12, 100
LENGTHS = np.full(EPISODES, STEPS)


def steps(draw="uniform", *arguments):
    rng = np.random.default_rng(100)
    return np.float32(getattr(rng, draw)(*arguments or (-1, 1), (EPISODES * STEPS, 2)))


def joints():
    """Return targets and readings in degrees. Each target is reached, and is within 6°."""
    readings = (6 * steps()).reshape(EPISODES, STEPS, 2)
    readings = (readings.cumsum(1) - readings).reshape(-1, 2)
    return readings + 6 * steps(), readings


def relative_bounds(targets, readings):
    return bounds(offsets(np.float32(targets), np.float32(readings)), LENGTHS, targets)


def within(*highs):
    return pytest.approx(np.array([np.negative(highs), highs]), rel=0.02)


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (309, 15),
        (309, -2.5),
        (0, 1e30),
        (slice(300, 320), 15),
        (slice(7, None, 60), 65535),
        (np.r_[110:120, 410:420, 710:720], 99),
        ([5, 205, 405, 605], [2.2, 4, 9, 20]),
        (slice(300, 400), np.linspace(-57, 57, 100)),
    ],
)
def test_glitches_set_no_bound(where, value):
    actions = steps()
    actions[where, 0] = value

    assert bounds(actions, LENGTHS, None) == within(1, 1)


@pytest.mark.parametrize("draw", ["normal", "laplace"])
def test_the_tails_of_sound_play_are_kept(draw):
    actions = steps(draw, 0, 1)

    assert bounds(actions, LENGTHS, None) == within(*np.abs(actions).max(0))


def test_one_lively_episode_of_smooth_play_is_kept():
    actions = np.sin(np.arange(EPISODES * STEPS)[:, None] * [0.1, 0.2])
    actions[300:400] *= 3

    assert bounds(actions, LENGTHS, None) == within(3, 3)


@pytest.mark.parametrize(("noise", "held"), [(0, 1), (0.001, 6)])
def test_a_gripper_that_is_seldom_used_is_no_glitch(noise, held):
    actions = steps() * [1, noise]
    for start in (150, 450, 850):
        actions[start : start + held, 1] = 1

    assert bounds(actions, LENGTHS, None)[1] == pytest.approx([1, 1], rel=0.02)


def test_nor_is_a_gripper_that_follows_its_target_at_once():
    targets, readings = joints()
    targets[:, 1] = 255 * (np.arange(len(targets)) % STEPS // 40 == 1)
    readings[:, 1] = np.roll(targets[:, 1], 1) + steps()[:, 1] / 10

    assert relative_bounds(targets, readings) == within(6, 255)


def test_nor_is_a_gripper_that_squeezes_an_object_in_a_few_episodes():
    targets, readings = joints()
    for start in (120, 420, 820):
        readings[start : start + 60, 1] = 0
        targets[start : start + 60, 1] = -30 * np.sin(np.linspace(0, np.pi, 60))

    assert relative_bounds(targets, readings) == within(6, 30)


@pytest.mark.parametrize("series", [0, 1])
@pytest.mark.parametrize("where", [slice(0, None, STEPS), np.r_[150:153, 450:453, 850:853]])
def test_recurring_glitches_of_a_target_or_a_reading_set_no_bound(series, where):
    both = joints()
    both[series][where, 1] += 80

    assert relative_bounds(*both) == within(6, 6)


@pytest.mark.parametrize("period", [360, 2 * math.pi, 4096, 200])
@pytest.mark.parametrize("lowest", [0, -0.5])
def test_a_wrapped_angle_is_taken_the_short_way_round(period, lowest):
    both = np.array(joints()) / 360
    both[..., 1] = (both[..., 1] + 0.01) % 1 + lowest
    found = offsets(*np.float32(period * both))

    assert found == pytest.approx(6 * steps() * period / 360, abs=period / 2000)


def test_targets_and_readings_may_wrap_at_different_angles():
    targets, readings = joints()
    found = offsets((targets - 90) % 360, (readings + 90) % 360 - 180)

    assert found == pytest.approx(6 * steps(), abs=1e-3)


@pytest.mark.parametrize(
    ("vector", "columns"),
    [
        (["roll.pos", "lift.pos"], [1, 0]),
        (["lift.vel", "roll.pos", "lift.pos"], [2, 1]),
        (["follower_Roll", "follower_Lift"], [1, 0]),
        (["motor_0", "motor_1"], [0, 1]),
        ([], [0, 1]),
    ],
)
def test_joints_are_matched_by_their_names(vector, columns):
    assert matching_columns(["lift.pos", "roll.pos"], vector, 2, len(vector) or 2) == columns


def test_names_that_contradict_each_other_are_refused():
    with pytest.raises(InputError, match="a reading for each action axis"):
        matching_columns(["lift", "roll"], ["pan", "lift"], 2, 2)


def test_unnamed_joints_in_another_order_are_refused_and_so_is_a_copy():
    targets, readings = joints()

    with pytest.raises(InputError, match=r"axes \[0, 1\] follow the readings \[1, 0\]"):
        offsets(targets, readings[:, ::-1])
    with pytest.raises(InputError, match="the actions equal this vector"):
        offsets(readings, readings)


def test_positions_on_one_side_are_not_mirrored():
    found = bounds(55 * steps() + 45, LENGTHS, None)

    assert found == pytest.approx(np.array([[-10, -10], [100, 100]]), abs=1)


def logs_of(folder, actions, low=-np.inf, high=np.inf, **keys):
    if not any(folder.iterdir()):
        space = Dict(front=Box(0, 255, (8, 8, 3), np.uint8))
        writer = MinariWriter(folder, (space, Box(low, high, (2,))), "")
        for own in np.split(np.float32(actions), EPISODES):
            frames = np.full((STEPS + 1, 8, 8, 3), 99, np.uint8)
            writer.add({"front": frames}, own, np.zeros(STEPS), terminated=False)
    data = DataSettings(path=folder, **keys)
    return Logs(data, task_spec_of(data, DatasetEnvSettings()))


def bounds_of(logs):
    return np.array([logs.task_spec.action_low, logs.task_spec.action_high])


def test_a_glitch_is_named_and_its_step_is_not_read(tmp_path):
    actions = steps()
    actions[309, 0] = 15
    logs = logs_of(tmp_path, actions)

    assert [at for at in logs.pieces() if at.episode == 3] == [Piece(3, 0, 9), Piece(3, 10, STEPS)]
    assert all(words in audit(logs)[1].text for words in ("15 on axis 0", "frame 9", "episode 3"))


@pytest.mark.parametrize(
    ("declared", "expected"), [((-1, 3), (-1, 3)), ((-3e38, 3e38), (-1, 1)), ((-999, 999), (-1, 1))]
)
def test_declared_bounds_hold_unless_they_are_placeholders(tmp_path, declared, expected):
    assert bounds_of(logs_of(tmp_path, steps(), *declared))[:, 0] == pytest.approx(expected, 0.02)


@pytest.mark.parametrize(
    ("scale", "declared", "words"),
    [(50, 1, "steps have an action beyond"), ((1, 0), np.inf, "axis 1 .* no width")],
)
def test_bounds_that_cannot_be_right_are_refused_until_some_are_given(
    tmp_path, scale, declared, words
):
    with pytest.raises(InputError, match=words):
        audit(logs_of(tmp_path, steps() * scale, -declared, declared))
    audit(logs := logs_of(tmp_path, None, action_low=[-50, -50], action_high=[50, 50]))

    assert logs.read(Piece(0, 0, STEPS)).actions == pytest.approx(steps()[:STEPS] * scale / 50)
