"""A policy as the behaviour of a request's episodes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.goal.policy import Exploration, GoalPolicy
from blockrl.envs.goal.contract import Frames, GoalEpisodes, GoalTaskSpec
from blockrl.envs.goal.rollouts import Actions, Behaviour, Controller, replaying


def at_random(
    rng: np.random.Generator, task_spec: GoalTaskSpec, count: int, hold: int, tether: float = 0.0
) -> Behaviour:
    """Return the behaviour that takes uniform actions, each for `hold` steps.

    Each is lowered by a share of the sum of those before it, which pulls a hand towards its start.
    The episodes' shares are spread from 0 to `tether`, since the robot's scale is unknown.
    """
    drawn = rng.uniform(-1, 1, (task_spec.horizon, count, len(task_spec.action_low)))
    if tether:
        total, shares = np.zeros_like(drawn[0]), rng.uniform(0, tether, (count, 1))
        for action in drawn:
            action[:] = (action - shares * total).clip(-1, 1)
            total += hold * action
    return replaying(drawn.astype(np.float32)[np.arange(task_spec.horizon) // hold].swapaxes(0, 1))


def padded(values: NDArray[np.generic], rows: slice, count: int) -> Tensor:
    """Return a batch of `count` rows, of which these are some and the rest are zero."""
    batch = np.zeros((count, *values.shape[1:]), values.dtype)
    batch[rows] = values
    return torch.from_numpy(batch)


def towards(
    policy: GoalPolicy,
    count: int,
    goals: Frames | None = None,
    noise: Actions | None = None,
    exploration: Exploration | None = None,
) -> Behaviour:
    """Return the behaviour that steers `count` episodes to `goals`, or else to the task's own.

    The networks always get all `count` rows, however few are being played. Products round by the
    size of their batch, and a result must not depend on how many instances a machine has room for.

    Args:
        policy: Who acts.
        count: The episodes of the whole request.
        goals: A row each.
        noise: Standard normal, [steps, count, axes]. Without it, the policy takes its mean action.
        exploration: Changes the noisy actions.
    """

    def behaviour(rows: slice, episodes: GoalEpisodes) -> Controller:
        targets = policy.encode_goals(
            padded(episodes.goals if goals is None else goals[rows], rows, count)
        )
        memory = policy.blank_memory(count)

        def control(step: int) -> Actions:
            nonlocal memory
            seen = padded(episodes.frames, rows, count), padded(episodes.proprio, rows, count)
            drawn = None if noise is None else torch.from_numpy(noise[step])
            actions, latents, memory = policy.step(*seen, targets, memory, drawn)
            return (exploration(step, latents, actions) if exploration else actions)[rows].numpy()

        return control

    return behaviour
