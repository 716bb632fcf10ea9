"""A simulator that is a program: a function of state and action, or a Gymnasium environment."""

import ast
import copy
import itertools
import math
import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.contract import Simulator
from blockrl.envs.discrete.simulators.enumeration import MAX_STATES, draw_starts, list_states
from blockrl.envs.discrete.user_task import action_range

MAX_ENV_STEPS = 2_000_000

_REMEDY = "Lower env.horizon, or leave out of the state whatever does not matter."
_TUPLES = "A start that is a tuple is written as in `start: [[0, 0]]`."
_CHECKED_EPISODES = 30


def function_simulator(
    function: Callable[[Any, int], Any], starts: Sequence[str], horizon: int, actions: range
) -> Simulator:
    """Return the table of `function(state, action) → (next_state, reward[, terminated])`."""
    firsts = [_literal(start) for start in starts]
    states = {_frozen(first): first for first in firsts}
    if len(states) < len(firsts):
        raise InputError(f"env.start lists a state twice. {_TUPLES}")
    keys = list(states)

    def step(key: Hashable, action: int) -> tuple[Hashable, float, bool]:
        state = states[key]
        try:
            result = function(state if state is key else copy.deepcopy(state), action)
        except (TypeError, LookupError) as error:
            if key not in keys:
                raise
            raise InputError(
                f"env.simulator fails on the start {state!r}: {error!r}. {_TUPLES}"
            ) from error
        after, reward, ends = _outcome(result, state, action)
        states.setdefault(frozen := _frozen(after), after)
        return frozen, reward, ends

    listing = list_states(keys, step, actions, horizon, MAX_STATES, _REMEDY)
    for key, action in itertools.product(listing.states[:50], actions):
        if key is not None and not listing.ended[number := listing.states.index(key)]:
            after, written = (
                step(key, action)[0],
                listing.successors[number, action - actions.start],
            )
            if after != listing.states[written] and written != number:
                raise _not_deterministic(key, action, listing.states[written], after)
    return listing.simulator(horizon)


def env_simulator(env: Env, starts: Sequence[str], horizon: int, actions: range) -> Simulator:
    """Return the table of an environment whose observation is its whole state."""
    require_actions(action_range(env), actions)
    resets = ((_frozen(adapter.reset(env, seed=seed)[0]), seed) for seed in itertools.count())
    seeds = draw_starts(resets, "Let reset() choose among fewer.")
    wanted = [_frozen(_literal(start)) for start in starts] or list(seeds)
    if missing := [start for start in wanted if start not in seeds]:
        raise InputError(
            f"env.start: env.simulator never starts in {missing[0]!r}, but in "
            f"{reprlib.repr(list(seeds))}. Leave env.start out to take all of those."
        )
    player = _Player(env, seeds, actions, horizon)
    listing = list_states(
        list(dict.fromkeys(wanted)), player.step, actions, horizon, MAX_STATES, _REMEDY
    )
    player.check()
    return listing.simulator(horizon)


def require_actions(own: range, actions: range) -> None:
    """Raise `InputError` unless a simulator's `own` actions are the target's."""
    if own != actions:
        raise InputError(
            f"env.simulator's actions are {own[0]} to {own[-1]}, but the target's are "
            f"{actions[0]} to {actions[-1]}. Give both the same."
        )


class _Player:
    """Reaches a state by replaying actions, since not every environment survives being copied."""

    def __init__(self, env: Env, seeds: dict[Hashable, int], actions: range, horizon: int) -> None:
        self._env, self._seeds, self._actions, self._horizon = env, seeds, actions, horizon
        self._known: dict[tuple[Hashable, int], tuple[Hashable, float, bool]] = {}
        self._parents: dict[Hashable, tuple[Hashable, int] | None] = dict.fromkeys(seeds)
        self._steps = 0

    def step(self, state: Hashable, action: int) -> tuple[Hashable, float, bool]:
        """Return the move's outcome. States are asked for in the order of their depth."""
        if (state, action) not in self._known:
            path, here = [action], state
            while parent := self._parents[here]:
                here = parent[0]
                path.append(parent[1])
            adapter.reset(self._env, seed=self._seeds[here])
            # Once there, go on while moves are new: each saves a replay.
            for _ in range(self._horizon):
                new = (a for a in self._actions if (here, a) not in self._known)
                if (move := path.pop() if path else next(new, None)) is None:
                    break
                here, _, ends = self._play(here, move)
                if ends:
                    break
        after, _, ends = outcome = self._known[state, action]
        if not ends:
            self._parents.setdefault(after, (state, action))
        return outcome

    def check(self) -> None:
        """Play at random under other seeds, which `step` has held fixed."""
        rng = np.random.default_rng(0)
        for seed in rng.integers(1 << 31, size=_CHECKED_EPISODES).tolist():
            here = _frozen(adapter.reset(self._env, seed=seed)[0])
            for action in rng.choice(self._actions, min(self._horizon, 200)).tolist():
                here, _, ends = self._play(here, action)
                if ends:
                    break

    def _play(self, state: Hashable, action: int) -> tuple[Hashable, float, bool]:
        self._steps += 1
        if self._steps > MAX_ENV_STEPS:
            raise InputError(
                f"Listing env.simulator's states passes the limit of {MAX_ENV_STEPS:,} steps, at "
                f"{len(self._parents):,} states. Give it as a function. {_REMEDY}"
            )
        after, reward, ends = _outcome(adapter.step(self._env, action)[:3], state, action)
        known = self._known.setdefault((state, action), (_frozen(after), reward, ends))
        if known[0] != _frozen(after) or known[2] != ends:
            raise _not_deterministic(state, action, known[0], _frozen(after))
        return known


def _outcome(result: Any, state: Any, action: int) -> tuple[Any, float, bool]:
    with suppress(TypeError, ValueError):
        after, reward, *ends = result
        if math.isfinite(reward) and len(ends) < 2:
            return after, float(reward), after is None or any(ends)
    raise InputError(
        f"env.simulator gave {reprlib.repr(result)} for action {action} in state "
        f"{reprlib.repr(state)}. Return the next state, a finite reward, and optionally whether "
        "the episode ends."
    )


def _not_deterministic(state: Any, action: int, first: Any, second: Any) -> InputError:
    state, first, second = map(reprlib.repr, (state, first, second))
    return InputError(
        f"env.simulator is not deterministic, or its state is not whole: action {action} in "
        f"{state} led to {first}, and also to {second} or another ending. Keep the intended "
        "outcome, and leave slips to algo.eta."
    )


def _literal(label: str) -> Any:
    try:
        return ast.literal_eval(label)
    except (ValueError, SyntaxError):
        return label


def _frozen(state: Any) -> Hashable:
    """Return a hashable value that is equal for equal states: the state itself, if it is one."""
    if isinstance(state, np.ndarray | np.generic):
        return _frozen(state.tolist())
    if isinstance(state, Mapping):
        return tuple(sorted((key, _frozen(value)) for key, value in state.items()))
    if isinstance(state, list | tuple):
        parts = tuple(map(_frozen, state))
        same = isinstance(state, tuple) and all(a is b for a, b in zip(parts, state, strict=True))
        return tuple(state) if same else parts
    if isinstance(state, set):
        return frozenset(state)
    if not isinstance(state, Hashable):
        raise InputError(
            f"env.simulator gave the state {reprlib.repr(state)}, which cannot be compared. Use "
            "numbers, text, tuples, lists, arrays or a frozen dataclass."
        )
    return state
