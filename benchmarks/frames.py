"""The environments that draw images, beside their libraries' stock renderers."""

from itertools import count
from typing import Any

import numpy as np
from timing import Rows, Work, compare

from blockrl.envs.common.loading import load
from blockrl.envs.discrete.observations import Preprocessor
from blockrl.envs.tasks.lava.task import LavaSettings


def sawyer() -> Rows:
    """Compare Reach with the same scene on MuJoCo's default renderer settings."""
    peers = {"MuJoCo's defaults": _reach("default", 10)}
    return {"sawyer": compare(_reach("fast", 1000), peers, "steps")}


def shadowless() -> Rows:
    """Compare it with those settings less the shadow map, which takes most of their time."""
    peers = {"MuJoCo's defaults without shadows": _reach("shadowless", 300)}
    return {"shadowless": compare(_reach("fast", 1000), peers, "steps")}


def lava() -> Rows:
    """Compare noisy frames with stock MiniGrid's clean ones, a batch of environments each."""
    from minigrid.wrappers import RGBImgPartialObsWrapper

    from blockrl.envs.tasks.lava.world import TILE_SIZE, CrossingWorld

    task, rng = LavaSettings().build(), np.random.default_rng(0)
    simulator, batch = task.task_spec.simulator, task.task_spec.lockstep
    full_size = Preprocessor(task.task_spec.observation, max(task.space.shape))
    worlds = [RGBImgPartialObsWrapper(CrossingWorld(), TILE_SIZE) for _ in range(batch)]
    for world in worlds:
        world.reset(seed=0)

    def ours() -> int:
        episodes = task.start(batch, rng, full_size)
        for actions in rng.integers(simulator.actions, size=(simulator.horizon, batch)):
            episodes.step(actions)
        return batch * simulator.horizon

    def stock() -> int:
        for world, action in zip(worlds, rng.integers(3, size=batch), strict=True):
            if any(world.step(action)[2:4]):
                world.unwrapped.reset()  # It draws nothing, so only counted frames are timed.
        return batch

    return {"lava": compare(ours, {"MiniGrid": stock}, "frames")}


def _reach(quality: str, steps: int) -> Work:
    """Return so many random steps in one environment, with the resets that fall among them."""
    reach = load("blockrl.envs.tasks.sawyer.reach:ReachEnv")
    env: Any = type("Reach", (reach,), {"_quality": quality})()
    rng, seeds = np.random.default_rng(0), count()
    env.reset(seed=next(seeds))

    def play() -> int:
        for action in rng.uniform(-1, 1, (steps, *env.action_space.shape)):
            if env.step(action)[3]:
                env.reset(seed=next(seeds))
        return steps

    return play
