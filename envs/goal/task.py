"""`GoalTask` over Gymnasium goal environments, bundled or a user's."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.errors import InputError, suggest
from blockrl.envs.goal.contract import FRAME_SIZE, SPLITS, Frames, GoalFacts, Split, Truth
from blockrl.envs.goal.requirements import check_spaces, read_distance, read_image
from blockrl.envs.goal.scaling import resize, scale_actions

Env = gymnasium.Env[Any, Any]


class GymnasiumEpisodes:
    """Episodes in lockstep, an environment each."""

    def __init__(self, envs: Sequence[Env], seeds: Sequence[int], facts: GoalFacts) -> None:
        self._envs = envs
        self._facts = facts
        self._running = [True] * len(envs)
        self._infos: list[dict[str, Any]] = [{} for _ in envs]
        self._distances = np.empty(len(envs))
        self.frames: Frames = np.empty((len(envs), FRAME_SIZE, FRAME_SIZE, 3), np.uint8)
        self.goals: Frames = np.empty_like(self.frames)
        for row, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
            observation, info = env.reset(seed=int(seed))
            self._record(row, observation, info)
            self.goals[row] = self._frame(observation, "desired_goal")

    def step(self, actions: NDArray[np.float32]) -> Frames:
        """Take actions in [-1, 1], [episodes, axes]. An episode that has ended stands still."""
        scaled = scale_actions(actions, self._facts.action_low, self._facts.action_high)
        self.frames = self.frames.copy()
        for row, (env, action) in enumerate(zip(self._envs, scaled, strict=True)):
            if self._running[row]:
                observation, _, terminated, truncated, info = env.step(action)
                self._record(row, observation, info)
                self._running[row] = not (terminated or truncated)
        return self.frames

    def truth(self) -> Truth:
        """Return the current true values."""
        return Truth(self._distances.copy(), *map(self._column, ("state", "achieved", "desired")))

    def _record(self, row: int, observation: Any, info: dict[str, Any]) -> None:
        self.frames[row] = self._frame(observation, "observation")
        self._distances[row] = read_distance(info)
        self._infos[row] = info

    def _frame(self, observation: Any, key: str) -> Frames:
        return resize(read_image(observation, key, self._facts.image_shape))

    def _column(self, key: str) -> NDArray[np.float64] | None:
        try:
            return np.array([np.ravel(info[key]) for info in self._infos], np.float64)
        except (KeyError, TypeError, ValueError):
            return None  # The key is optional, and a user's may hold something else.


class GymnasiumGoalTask:
    """A goal task whose environments are made when first needed, and then reused.

    Args:
        make: Returns a new environment, given a domain's entry.
        domains: Each split's entries. They are named by position: `train/0`, `train/1`, ….
        horizon: Steps an episode.
    """

    def __init__(
        self, make: Callable[[Any], Env], domains: Mapping[Split, Sequence[Any]], horizon: int
    ) -> None:
        self._make = make
        self._horizon = horizon
        self._names = {
            split: tuple(f"{split}/{index}" for index in range(len(domains[split])))
            for split in SPLITS
        }
        self._entries = {
            name: entry
            for split in SPLITS
            for name, entry in zip(self._names[split], domains[split], strict=True)
        }
        self._pools: dict[str, list[Env]] = {name: [] for name in self._entries}

    @functools.cached_property
    def facts(self) -> GoalFacts:
        """All that a learner may know. Read from the first training domain's spaces."""
        return self._facts_of(self._environments("train/0", 1)[0])

    def start(self, domain: str, seeds: Sequence[int]) -> GymnasiumEpisodes:
        """Begin an episode a seed. This ends the episodes last started in that domain."""
        if domain not in self._entries:
            raise InputError(f"Unknown domain {domain!r}. {suggest(domain, self._entries)}")
        envs = self._environments(domain, len(seeds))
        if (own := self._facts_of(envs[0])) != self.facts:
            raise InputError(
                f"env.domains: {domain} has {_spaces(own)}, but train/0 has "
                f"{_spaces(self.facts)}. Domains may differ in looks only."
            )
        return GymnasiumEpisodes(envs, seeds, self.facts)

    def close(self) -> None:
        """Close every environment made so far."""
        for pool in self._pools.values():
            while pool:
                pool.pop().close()

    def _environments(self, domain: str, count: int) -> list[Env]:
        pool = self._pools[domain]
        while len(pool) < count:
            pool.append(self._make(self._entries[domain]))
        return pool[:count]

    def _facts_of(self, env: Env) -> GoalFacts:
        actions, image_shape = check_spaces(env)
        low, high = tuple(actions.low.tolist()), tuple(actions.high.tolist())
        return GoalFacts(self._horizon, low, high, image_shape, self._names)


def _spaces(facts: GoalFacts) -> str:
    return (
        f"images of {facts.image_shape} and actions from {facts.action_low} to {facts.action_high}"
    )
