"""The table of a MiniGrid environment, listed by stepping it through its wrappers."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from minigrid.minigrid_env import MiniGridEnv

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.contract import Indices, Simulator, Values
from blockrl.envs.discrete.minigrid.states import Scenes, layers
from blockrl.envs.discrete.minigrid.views import AgentView, encoded_view, find_view
from blockrl.envs.discrete.planning import robust_policy
from blockrl.envs.discrete.simulators.enumeration import MAX_ENTRIES, draw_starts, list_states
from blockrl.envs.discrete.user_task import action_range

MAX_STATES = 30_000

_FEWER = "Set env.maps=1, or a few, to train and score on so many of its maps."
_OWN_TABLE = "Give env.simulator a table of what matters."
_DRAWS_A_MAP = 2000
_TRIES, _TRIES_WITH_WRAPPERS, _LEAD = 20, 200, 8
_CHECKED_EPISODES, _CHECKED_STEPS = 24, 200


def is_gridworld(env: Env) -> bool:
    """Return whether MiniGrid's own class is behind the wrappers."""
    return isinstance(env.unwrapped, MiniGridEnv)


def in_pixels(env: Env) -> Env:
    """Return an instance that shows its partial view in pixels, if it has one."""
    return AgentView(env, view) if (view := find_view(env)) else env


class Gridworld:
    """All that the maps of one environment can do.

    Args:
        make: Returns a new instance, with the user's wrappers.
        maps: List only the first so many. None is all.
    """

    def __init__(self, make: Callable[[], Env], maps: int | None) -> None:
        self._make, self._simulators = make, dict[int, Simulator]()
        with make() as env:
            self.actions = action_range(env)
            self._view = find_view(env)
            self._scenes = scenes = Scenes(env)
            seeds = draw_starts(self._resets(maps), _FEWER)
            self._seeds = None if maps is None else list(seeds.values())
            self._meet_randomness(next(iter(seeds)))
            remedy = _FEWER if maps != 1 else _OWN_TABLE
            self._listing = list_states(
                list(seeds), scenes.step, self.actions, None, MAX_STATES, remedy
            )
        limits = [w for w in layers(env) if isinstance(w, gymnasium.wrappers.TimeLimit)]
        self._own_steps: int = -(-scenes.world.max_steps // scenes.pace)
        self._most_steps = min([self._own_steps, *(w._max_episode_steps for w in limits)])

    def target(self, env: Env) -> Env:
        """Return an instance that keeps to the listed maps, and shows a partial view in pixels."""
        env = _OnMaps(env, self._seeds) if self._seeds else env
        return AgentView(env, self._view) if self._view else env

    def horizon(self, eta: float) -> int:
        """Return steps enough for the longest route, some searching, and the slips."""
        listing, steps = self._listing, 0
        ends = listing.ended[listing.successors] & ~listing.ended[:, None]
        ends |= not ends.any()
        # A goal is one of the better ways to end an episode, or else one of the better moves.
        middle = (listing.rewards[ends].min() + listing.rewards[ends].max()) / 2
        arrives: Any = (ends & (listing.rewards >= middle)).any(axis=1)
        while not arrives[: listing.starts].all() and steps < self._most_steps:
            before, arrives = arrives, arrives | arrives[listing.successors].any(axis=1)
            if (arrives == before).all():
                break
            steps += 1
        return min(round((2 * steps + 10) / (1 - eta)), self._most_steps)

    def simulator(self, horizon: int) -> Simulator:
        """Return the table. Its rewards change with time as the environment's do."""
        if (entries := horizon * self._listing.successors.size) > MAX_ENTRIES:
            raise InputError(
                f"{horizon} steps × {len(self._listing.states):,} states × the actions make "
                f"{entries:,}, past the limit of {MAX_ENTRIES:,}. Lower env.horizon. {_FEWER}"
            )
        if horizon not in self._simulators:
            table = self._listing.simulator(horizon)
            table = replace(table, rewards=self._rewards(horizon), views=self._views)
            self._simulators[horizon] = replace(table, flaw=self._flaw(table))
        return self._simulators[horizon]

    def _resets(self, maps: int | None) -> Iterator[tuple[Hashable, int]]:
        kept: set[int] = set()
        for seed in itertools.count() if maps is None else range(_DRAWS_A_MAP * min(maps, 10)):
            adapter.reset(self._scenes.env, seed=seed)
            if maps is None or self._scenes.state().grid in kept or len(kept) < maps:
                kept.add((state := self._scenes.save()).grid)
                yield state, seed

    def _meet_randomness(self, start: Hashable) -> None:
        """Refuse a world that moves by itself, and take a vote on moves that wrappers disturb."""
        scenes, own = self._scenes, set()
        for _ in range(_TRIES):
            scenes.restore(start).step(0)
            own.add(scenes.state())
        if len(own) > 1:
            raise InputError(
                "Things move at random in this world, so no deterministic table describes it. "
                f"{_OWN_TABLE}"
            )
        for action in self.actions if scenes.wrappers else ():
            if len({scenes.step(start, action)[0] for _ in range(_TRIES_WITH_WRAPPERS)}) > 1:
                scenes.lead = _LEAD
                break
            scenes.pace = max(scenes.pace, scenes.world.step_count)

    def _rewards(self, horizon: int) -> Values:
        """Return the rewards at every step. Moves that pay alike first and last share them."""
        listing, steps = self._listing, np.minimum(np.arange(horizon), self._own_steps - 1).tolist()
        rewards, curves = np.repeat(listing.rewards[None], horizon, axis=0), {}
        paying = (listing.rewards != 0) | listing.ended[listing.successors]
        for number, column in np.argwhere(paying & ~listing.ended[:, None]):
            move = listing.states[number], self.actions[column]
            ends = listing.rewards[number, column], self._scenes.step(*move, steps[-1])[1]
            if ends[0] != ends[1]:
                if ends not in curves:
                    curves[ends] = [self._scenes.step(*move, step)[1] for step in steps]
                rewards[:, number, column] = curves[ends]
        return rewards

    @cached_property
    def _views(self) -> Indices | None:
        """A number for what each cell holds, in the picture's order. The agent's own differs."""
        if self._view is None:
            return None
        worlds = map(self._scenes.restore, self._listing.states)
        views = np.stack([encoded_view(world, self._view.cells) for world in worlds])
        codes = views.swapaxes(1, 2).astype(np.int64) @ [1 << 16, 1 << 8, 1]
        codes[:, -1, codes.shape[2] // 2] += 1 << 24
        return np.unique(codes, return_inverse=True)[1].reshape(codes.shape)

    def _flaw(self, table: Simulator) -> str | None:
        """Play whole episodes in a new instance, and describe a step that the table cannot take."""
        listing, rng, plan = self._listing, np.random.default_rng(0), robust_policy(table, 0.0)
        nodes = zip(listing.states, listing.ended.tolist(), strict=True)
        numbers = {node: number for number, node in enumerate(nodes)}
        with self._make() as env:
            played = Scenes(env, like=self._scenes)
            for episode in range(_CHECKED_EPISODES):
                seed = int(rng.choice(self._seeds)) if self._seeds else episode
                adapter.reset(played.env, seed=seed)
                if (here := numbers.get((played.state(), False))) is None:
                    return self._blame(f"An episode starts at {played.state()}")
                for step in range(min(table.horizon, self._most_steps, _CHECKED_STEPS)):
                    at_random = rng.random() < episode / _CHECKED_EPISODES
                    column = rng.integers(table.actions) if at_random else plan[step, here]
                    _, reward, ended, cut, _ = adapter.step(played.env, self.actions[column])
                    after = numbers.get((played.state(), bool(ended)), -1)
                    fits = listing.successors[here] == after
                    fits &= np.isclose(table.rewards[step, here], reward, rtol=1e-3, atol=1e-3)
                    if not fits.any():
                        # Many wrappers report a time limit as a termination.
                        if ended and step + 1 == table.horizon:
                            break
                        return self._blame(
                            f"Step {step + 1} of an episode leads from {table.labels[here]} to "
                            f"{played.state()}, pays {reward:g}{' and ends it' * bool(ended)}"
                        )
                    if ended or cut:
                        break
                    here = after
        return None

    def _blame(self, event: str) -> str:
        names = " or ".join(type(w).__name__ for w in self._scenes.wrappers or [self._scenes.world])
        return (
            f"{event}, which the table that was listed from the environment does not: {names} "
            "depends on chance, or on more of the past than the grid shows"
        )


class _OnMaps(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Resets to one of the given seeds."""

    def __init__(self, env: Env, seeds: list[int]) -> None:
        super().__init__(env)
        self._seeds = seeds

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        chosen = int(np.random.default_rng(seed).choice(self._seeds))
        result = self.env.reset(seed=chosen, options=options)
        # Otherwise all episodes on a map would share the random numbers of the wrappers.
        self.np_random.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return result
