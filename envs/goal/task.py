"""`GoalTask` over Gymnasium goal environments, bundled or a user's."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common import adapter, lanes
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.contract import SPLITS, Frames, GoalTaskSpec, Split, Truth
from blockrl.envs.goal.instances import MEMORY_BUDGET, InstancePool
from blockrl.envs.goal.layout import ObservationLayout
from blockrl.envs.goal.positions import MAX_STEP, with_positions
from blockrl.envs.goal.requirements import check_actions, check_image, read_distance, read_success
from blockrl.envs.goal.scaling import scale_actions
from blockrl.envs.goal.settings import GoalEnvSettings
from blockrl.envs.goal.spaces import lay_out

_AS_IT_COMES: tuple[Any, ...] = ({}, "test/0")
"""A domain's entries that change nothing: no arguments, or a scene's own scenery."""


class _Episode:
    """One environment from its reset on. It is read at once: instances may share their arrays."""

    def __init__(self, env: Env, layout: ObservationLayout, **arguments: Any) -> None:
        self.env, self._layout = env, layout
        self.terminated = self.truncated = False
        observation, info = adapter.reset(env, **arguments)
        for image in layout.images:
            check_image(observation, image)
        self.goal = layout.read_goal(observation)
        self._read(observation, info)
        self.distance = read_distance(self.info) if "distance" in self.info else np.nan

    def step(self, action: NDArray[np.float32]) -> None:
        observation, _, terminated, truncated, info = adapter.step(self.env, action)
        for camera in self._layout.cameras:
            check_image(observation, camera.image)
        self._read(observation, info)
        self.distance = read_distance(self.info)
        self.terminated, self.truncated = bool(terminated), bool(truncated)

    def _read(self, observation: Any, info: dict[str, Any]) -> None:
        self.frame = self._layout.read_frame(observation)
        self.proprio = self._layout.read_proprio(observation)
        self.info = info or {}


class GymnasiumEpisodes:
    """Episodes in lockstep, an environment each."""

    def __init__(self, episodes: Sequence[_Episode], task_spec: GoalTaskSpec) -> None:
        self._episodes = episodes
        self._task_spec = task_spec
        self.goals = np.array([episode.goal for episode in episodes])
        self._gather()

    def step(self, actions: NDArray[np.float32]) -> Frames:
        """Take actions in [-1, 1], [episodes, axes]. An episode that has ended stands still."""
        scaled = scale_actions(actions, self._task_spec.action_low, self._task_spec.action_high)
        own = self._task_spec.layout.own_actions(scaled, self.proprio)
        pairs = zip(self._episodes, own, strict=True)
        running = {at: action for at, action in pairs if not (at.terminated or at.truncated)}
        lanes.step_together((episode.env for episode in running), running.values())
        for episode, action in running.items():
            episode.step(action)
        self._gather()
        return self.frames

    def truth(self) -> Truth:
        """Return the current true values."""
        state, achieved, desired = map(self._column, ("state", "achieved", "desired"))
        flags = [read_success(episode.info) for episode in self._episodes]
        # Some environments mention success only once it has come.
        success = None if set(flags) == {None} else np.array([bool(flag) for flag in flags])
        distances = np.array([episode.distance for episode in self._episodes])
        terminated, truncated = np.array([(e.terminated, e.truncated) for e in self._episodes]).T
        scores = None if (own := self._column("benchmark_score")) is None else own[:, 0]
        return Truth(distances, state, achieved, desired, success, terminated, truncated, scores)

    def _gather(self) -> None:
        self.frames = np.array([episode.frame for episode in self._episodes])
        self.proprio = np.array([episode.proprio for episode in self._episodes])

    def _column(self, key: str) -> NDArray[np.float64] | None:
        try:
            return np.array([np.ravel(episode.info[key]) for episode in self._episodes], np.float64)
        except (KeyError, TypeError, ValueError):
            return None  # The key is optional, and a user's may hold something else.


class GymnasiumGoalTask:
    """A goal task whose environments are made when first needed, and then reused.

    Args:
        make: Returns a new environment, given a domain's entry.
        domains: Each split's entries. They are named by position: `train/0`, `train/1`, ….
        settings: The horizon, the layout's keys, and the limit on instances.
        shared: Any instance can play any domain, whose entry `reset` gets as the option `domain`.
        batched: Instances may be the lanes of one vector environment.
        budget: The bytes that instances may take, unless the settings limit their number.
    """

    restageable = True
    """Whether a shift of what MuJoCo draws, if it draws anything, gives a fair picture."""

    def __init__(
        self,
        make: Callable[[Any], Env],
        domains: Mapping[Split, Sequence[Any]],
        settings: GoalEnvSettings,
        *,
        shared: bool = False,
        batched: bool = True,
        budget: int = MEMORY_BUDGET,
    ) -> None:
        self._make = make
        self._settings = settings
        self._shared = shared
        self._names = {
            split: tuple(f"{split}/{index}" for index in range(len(domains[split])))
            for split in SPLITS
        }
        self._entries = {
            name: entry
            for split in SPLITS
            for name, entry in zip(self._names[split], domains[split], strict=True)
        }
        groups = 1 if shared else len(self._entries)
        self._pool = InstancePool(self._open, groups, settings.instances, budget, batched)

    @functools.cached_property
    def task_spec(self) -> GoalTaskSpec:
        """All that a learner may know. Read from the first training domain's spaces."""
        with contextlib.closing(self._make(self._entries["train/0"])) as env:
            return self._facts_of(env)

    def start(
        self, domain: str, seeds: Sequence[int], wrap: Callable[[Env, int], Env] | None = None
    ) -> GymnasiumEpisodes:
        """Begin an episode for each of the first seeds. This ends the episodes last started.

        Args:
            domain: Its name.
            seeds: For `reset`.
            wrap: Returns a wrapper for one episode, given the instance and the seed.
        """
        if domain not in self._entries:
            raise InputError(f"Unknown domain {domain!r}. {suggest(domain, self._entries)}")
        task_spec = self.task_spec
        extra = {"options": {"domain": self._entries[domain]}} if self._shared else {}

        def begin(env: Env, seed: int) -> _Episode:
            return _Episode(
                wrap(env, seed) if wrap else env, task_spec.layout, seed=int(seed), **extra
            )

        episodes = self._pool.reset("train/0" if self._shared else domain, seeds, begin)
        return GymnasiumEpisodes(episodes, task_spec)

    def close(self) -> None:
        """Close every environment that is open."""
        self._pool.close()

    def _open(self, domain: str) -> Env:
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(self._make(self._entries[domain]))
            if _spaces(own := self._facts_of(env)) != _spaces(self.task_spec):
                raise InputError(
                    f"env.domains: {domain} has the spaces {own.spaces()}, but train/0 has "
                    f"{self.task_spec.spaces()}. Domains may differ in appearance only."
                )
            stack.pop_all()
        return env

    def _facts_of(self, env: Env) -> GoalTaskSpec:
        actions = check_actions(env.action_space)
        layout, findings = self._lay_out(env)
        low, high = tuple(actions.low.tolist()), tuple(actions.high.tolist())
        if reading := getattr(self._settings, "positions", None):
            layout = with_positions(layout, reading, actions)
            share = getattr(self._settings, "max_step", None) or MAX_STEP
            high = tuple(share * (most - least) for least, most in zip(low, high, strict=True))
            low = tuple(-step for step in high)
            text = f"Actions are positions. The learner steps from {reading}, by up to {share:.0%} "
            findings.append(Finding("ok", f"{text}of their range.", "env.max_step sets that."))
        horizon, alone = self._settings.horizon, self._settings.one_robot
        own = next((name for name, entry in self._entries.items() if entry in _AS_IT_COMES), None)
        facts = horizon, low, high, layout, self._names, (*findings,)
        return GoalTaskSpec(*facts, one_robot=alone, own_domain=own)

    def _lay_out(self, env: Env) -> tuple[ObservationLayout, list[Finding]]:
        return lay_out(env.observation_space, self._settings)


def _spaces(task_spec: GoalTaskSpec) -> tuple[object, ...]:
    """Return what `task_spec.spaces()` follows from, which is far quicker to compare."""
    return task_spec.layout, task_spec.action_low, task_spec.action_high
