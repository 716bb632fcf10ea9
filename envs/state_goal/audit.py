"""Play a few episodes, and say whether a task is what the methods for state goals assume."""

import numpy as np

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import SEEDING, Finding
from blockrl.envs.goal.audit import EPISODES, replay_seeds
from blockrl.envs.goal.requirements import check_widths
from blockrl.envs.goal.rollouts import Rollout
from blockrl.envs.state_goal.task import DOMAIN, StateGoalTask

_EXACT = 1e-6


def audit(task: StateGoalTask, rewarded: bool) -> list[Finding]:
    """Return what was checked and found. A `rewarded` method calls `compute_reward`."""
    try:
        check_widths(task.task_spec)
        seeds = np.arange(EPISODES)
        first, again = (replay_seeds(task, DOMAIN, order) for order in (seeds, seeds[::-1]))
        return [_response(first), _repeatability(first, again), *_rewards(task, first, rewarded)]
    except InputError as error:
        text, _, remedy = str(error).partition(". ")
        return [Finding("error", f"{text}.", remedy)]


def _response(played: Rollout) -> Finding:
    if (played.proprio == played.proprio[:, :1]).all():
        remedy = "Return a new observation from step()."
        return Finding("error", "Random actions never change the observation.", remedy)
    if np.isnan(played.successes).all():
        text = "The environment reports no success, so the score is a distance alone."
        return Finding("warning", text, 'Return info["is_success"] from step().', hinders=False)
    return Finding("ok", "Actions change the observation, and the environment reports success.")


def _repeatability(first: Rollout, again: Rollout) -> Finding:
    if np.abs(first.proprio - again.proprio).max() > _EXACT:
        text = "One seed and one action sequence, played twice, give different observations, so "
        return Finding("warning", f"{text}runs will not repeat exactly.", SEEDING, hinders=False)
    return Finding("ok", "A seed repeats its episode exactly, whatever was played before.")


def _rewards(task: StateGoalTask, played: Rollout, rewarded: bool) -> list[Finding]:
    if not rewarded or played.states is None:
        return []
    size = task.task_spec.layout.proprio[-1].shape
    goals = played.proprio[:, 1:, -2 * int(np.prod(size)) :]
    computed, given = task.rewards(*np.split(goals, 2, axis=-1)), played.states[..., 0]
    if (wrong := ~np.isclose(computed, given, atol=1e-4)).any():
        text = f"step() gives a reward of {given[wrong][0]:g} where compute_reward() gives "
        remedy = "Hindsight learns from compute_reward() alone. Make the two agree, or use mpc."
        return [Finding("error", f"{text}{computed[wrong][0]:g}.", remedy)]
    return [Finding("ok", "compute_reward() gives the rewards that step() does.")]
