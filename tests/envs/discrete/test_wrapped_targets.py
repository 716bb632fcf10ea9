"""The target that runs is the user's own: with its wrappers, its details and its declared range."""

import gymnasium
import numpy as np
import pytest
from minigrid import wrappers

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.audit import audit

WRAPPERS = {
    "none": lambda env: env,
    "no death": lambda env: wrappers.NoDeath(env, ("lava",), death_cost=-0.2),
    "narrow": lambda env: wrappers.ViewSizeWrapper(env, 5),
    "doubled": lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward),
    "pixels": lambda env: wrappers.ImgObsWrapper(wrappers.RGBImgPartialObsWrapper(env, 4)),
    "bonus": wrappers.ActionBonus,
}


def gap(wrapper):
    return WRAPPERS[wrapper](gymnasium.make("MiniGrid-LavaGapS5-v0"))


def grid_task(wrapper):
    env = {"name": f"{__name__}:gap", "kwargs": {"wrapper": wrapper}}
    return resolve_problem({"name": "tasid-em"}, env, complete=True).env.build()


def faults(task):
    return [found.text for found in audit(task, 0.1, 14) if found.level == "error"]


def test_lava_that_a_wrapper_makes_harmless_costs_and_ends_nothing():
    plain, task = grid_task("none").task_spec.simulator, grid_task("no death")
    table = task.task_spec.simulator

    costly = np.isclose(table.rewards[0], -0.2)
    assert costly.any() and not table.ended[table.successors[0][costly]].any()
    assert plain.rewards.min() == 0 and not faults(task)


def test_a_wrappers_rewards_are_the_tables_at_every_step():
    plain, doubled = (grid_task(name).task_spec.simulator for name in ("none", "doubled"))

    assert plain.rewards.max() > 0.9
    assert doubled.rewards == pytest.approx(2 * plain.rewards)


@pytest.mark.parametrize(("wrapper", "side", "cells"), [("narrow", 40, 5), ("pixels", 28, 7)])
def test_the_agent_sees_what_the_wrappers_show(wrapper, side, cells):
    task = grid_task(wrapper)

    assert task.task_spec.observation.shape == (side, side, 3)
    assert task.task_spec.simulator.views.shape[1:] == (cells, cells)
    assert not faults(task)


def test_a_wrapper_that_no_table_describes_is_named():
    assert "ActionBonus" in faults(grid_task("bonus"))[0]


def move(cell, action):
    cell = cell + 1 if action == cell % 2 else 0
    return cell, float(cell == 4), cell == 4


class Mark(gymnasium.Env):
    """The state is a mark that moves `stride` pixels at a time."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, side=56, stride=1, noise=0, high=255):
        self.stride, self.noise = stride, noise
        self.observation_space = gymnasium.spaces.Box(0, high, (side, side, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.look(), {}

    def step(self, action):
        self.cell, reward, ended = move(self.cell, action)
        return self.look(), reward, ended, False, {}

    def look(self):
        shape = self.observation_space.shape
        image = self.np_random.integers(self.noise + 1, size=shape, dtype=np.uint8)
        image[0, self.cell * self.stride] = 255
        return image


def marked(algo=None, **kwargs):
    env = {"name": f"{__name__}:Mark", "simulator": f"{__name__}:move", "kwargs": kwargs}
    env |= {"start": [0], "horizon": 8, "eta": 0.1}
    return resolve_problem({"name": "tasid-em"} | (algo or {}), env, complete=True)


@pytest.mark.parametrize("noise", [0, 20])
def test_frames_shrink_only_as_far_as_states_stay_apart(noise):
    assert marked(stride=8, noise=noise).algo.image_size == 14
    assert marked(stride=1, noise=noise).algo.image_size == 56

    score = PlainRun(marked(noise=noise)).finish()

    assert score["success"] > 0.9 and score["trust"] > 0.95


def test_a_size_that_the_user_gives_is_kept_and_its_merging_is_told():
    problem = marked({"image_size": 14}, noise=20)

    assert problem.algo.image_size == 14
    assert any("look like another" in found.text for found in audit(problem.env.build(), 0.1, 14))


def test_details_that_no_size_keeps_are_refused():
    with pytest.raises(InputError, match="details that are lost"):
        marked(side=400)


def test_an_observation_outside_its_declared_range_is_an_error():
    assert "holds 255" in faults(marked(high=1).env.build())[0]
