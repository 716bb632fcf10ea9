"""`blockrl record`: play in an environment, and write the episodes as a Minari dataset."""

import copy
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from blockrl.algorithms.core.policy import Policy
from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.core.streams import stream
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.goal.rollout.behaviours import at_random, towards
from blockrl.algorithms.goal.rollout.collector import draw_seeds
from blockrl.algorithms.state_goal.collector import steering
from blockrl.algorithms.state_goal.policy import StatePolicy
from blockrl.envs.common import adapter
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import UserEnvSettings, load_extra
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.goal.contract import GoalEpisodes, GoalTask, GoalTaskSpec
from blockrl.envs.goal.rollouts import Actions, Behaviour, Controller, play
from blockrl.envs.goal.scaling import scale_actions
from blockrl.envs.registry import ENVIRONMENTS
from blockrl.platform.console.display import Display
from blockrl.platform.console.interrupts import catching_signals
from blockrl.platform.runs.policy_files import read_run_policy
from blockrl.platform.runs.storage import Storage


class Played(NamedTuple):
    """One episode, as `MinariWriter.add` takes it."""

    observations: Any
    actions: Any
    rewards: Any
    terminated: bool
    truncated: bool = False


def player(storage: Storage) -> Policy:
    """Return a run's policy."""
    with storage.reading() as path:
        return read_run_policy(path)


def record(
    problem: Problem, episodes: int, folder: Path, policy: Policy | None, display: Display
) -> int:
    """Write so many episodes of the policy, or of random play, and return their steps."""
    writer_class = load_extra("blockrl.envs.datasets.minari:MinariWriter", "data")
    problem.env.check()
    problem.env.check_machine()
    rng, steps, writer = stream((problem.seed, "record")), 0, None
    farewell = f"Stopped. The episodes that ended are in {folder}."
    with ExitStack() as stack:
        interrupts = stack.enter_context(catching_signals(display.say, farewell))

        def check_signals() -> None:
            """Raise again what a bare `except`, or a finaliser in h5py, has swallowed."""
            if interrupts.signalled:
                raise KeyboardInterrupt

        task = stack.enter_context(problem.env.opened())
        stack.callback(display.close)
        goal = problem.env.kind != "discrete"
        spaces = _goal_spaces(task.task_spec) if goal else task.task_spec.spaces()
        playing = _goal_episodes if goal else _discrete_episodes
        played = stack.enter_context(
            closing(playing(problem, task, policy, rng, episodes, check_signals))
        )
        for done, episode in enumerate(played, 1):
            if writer is None:
                folder.mkdir(parents=True, exist_ok=True)
                writer = writer_class(folder, spaces, "policy" if policy else "random play")
                stack.callback(writer.close)
            writer.add(*episode)
            steps += len(episode.actions)
            display.update(done / episodes, f"{done:,} episodes")
            check_signals()
    return steps


def _goal_spaces(task_spec: GoalTaskSpec) -> tuple[Dict, Box]:
    layout = task_spec.layout
    image = Box(0, 255, (layout.size, layout.size, 3), np.uint8)
    vectors = {at.name: Box(-np.inf, np.inf, at.shape, np.float32) for at in layout.proprio}
    images = {at.image.name: image for at in layout.cameras}
    return Dict({**images, **vectors}), task_spec.spaces()[1]


def _goal_episodes(
    problem: Problem,
    task: GoalTask,
    policy: Policy | None,
    rng: np.random.Generator,
    count: int,
    before_step: Callable[[], None],
) -> Generator[Played, None, None]:
    task_spec, layout = task.task_spec, task.task_spec.layout
    steer: Any = towards if layout.cameras else steering
    if isinstance(policy, GoalPolicy | StatePolicy):
        policy.check_fit(task_spec)
    elif policy is not None:
        raise InputError("--policy is of a discrete task, and this is a goal task.")
    ends = np.cumsum([int(np.prod(entry.shape)) for entry in layout.proprio], dtype=int)
    for seed in draw_seeds(rng, count):
        hold = getattr(problem.algo, "warmup_hold", 1)
        behaviour = steer(policy, 1) if policy else at_random(rng, task_spec, 1, hold)
        behaviour = _preceded(behaviour, before_step)
        with torch.no_grad():
            rollout = play(
                task, task_spec.domains["train"][0], [seed], behaviour, task_spec.horizon
            )
        views = np.split(rollout.frames[0], len(layout.cameras) or 1, axis=1)
        observations = {
            at.image.name: view for at, view in zip(layout.cameras, views, strict=False)
        }
        for entry, values in zip(
            layout.proprio, np.split(rollout.proprio[0], ends, 1), strict=False
        ):
            observations[entry.name] = values.reshape(-1, *entry.shape)
        actions = scale_actions(rollout.actions[0], task_spec.action_low, task_spec.action_high)
        actions = layout.own_actions(actions, rollout.proprio[0, :-1])
        yield Played(observations, actions, -rollout.distances[0], bool(rollout.terminated[0]))


def _preceded(behaviour: Behaviour, before_step: Callable[[], None]) -> Behaviour:
    def begin(rows: slice, episodes: GoalEpisodes) -> Controller:
        control = behaviour(rows, episodes)

        def act(step: int) -> Actions:
            before_step()
            return control(step)

        return act

    return begin


def _discrete_episodes(
    problem: Problem,
    task: Any,
    policy: Policy | None,
    rng: np.random.Generator,
    count: int,
    before_step: Callable[[], None],
) -> Generator[Played, None, None]:
    if isinstance(policy, GoalPolicy | StatePolicy):
        raise InputError("--policy is of a goal task, and this is a discrete task.")
    with _gymnasium_env(problem.env) as env:
        env.action_space.seed(int(rng.integers(2**31)))
        for seed in draw_seeds(rng, count):
            # An environment may return the same array at every step.
            observations, rewards = [copy.deepcopy(adapter.reset(env, seed=seed)[0])], []
            actions: list[Any] = []
            terminated = truncated = False
            if policy:
                policy.reset()
            while not (terminated or truncated or len(actions) == task.task_spec.simulator.horizon):
                before_step()
                actions.append(
                    policy.act(observations[-1]) if policy else env.action_space.sample()
                )
                observation, reward, terminated, truncated, _ = adapter.step(env, actions[-1])
                observations.append(copy.deepcopy(observation))
                rewards.append(float(reward))
            yield Played(
                _stacked(observations),
                np.array(actions),
                np.array(rewards),
                bool(terminated),
                bool(truncated),
            )


def _gymnasium_env(settings: EnvSettings) -> adapter.Env:
    if isinstance(settings, UserEnvSettings):
        return settings.make()
    name = f"blockrl/{ENVIRONMENTS[settings.name].gymnasium_id}"
    return gymnasium.make(name, **settings.model_dump(exclude={"name"}))


def _stacked(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: _stacked([at[key] for at in observations]) for key in observations[0]}
    return observations if isinstance(observations[0], str) else np.array(observations)
