"""Actions that are positions: finding the reading that follows them, and making steps of them."""

import math
import re
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space
from numpy.typing import NDArray

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.layout import Entry, ObservationLayout, Positions
from blockrl.envs.goal.requirements import check_actions
from blockrl.envs.goal.spaces import STATE_KEYS, as_dict, named_entries, nested

MAX_STEP = 0.08
"""As a share of an axis's range."""
SENSED = "position"
"""What a scene calls the part of its hidden state that `env.positions` lets the policy read."""

_READING = re.compile(r"(?P<name>.*?)(\[(?P<start>\d+):(?P<stop>\d+)\])?")
_HELD = 20
_REACHES = (0.1, 0.5, 0.1, 0.5, 0.1, 0.5)
"""Of each trial's action, as a share of the bounds. Were a small one a speed, it meets no wall."""
_ARRIVED = 0.03
_AT_REST = 0.1


class Sensors:
    """The vectors that `env.proprio` may name beside a scene's images.

    Args:
        space: The observation space of the environment as it comes.
        positions: `env.positions`.
    """

    def __init__(self, space: Space[Any], positions: str | bool | None) -> None:
        own = space.items() if isinstance(space, Dict) else ()
        self.spaces = {k: part for k, part in own if k not in STATE_KEYS and isinstance(part, Box)}
        self._sensed = hidden_part(positions)
        if self._sensed:
            name, part = self._sensed
            if name not in (entries := named_entries(as_dict(space))):
                raise InputError(f"env.positions: there is no vector {name!r}.")
            count = len(range(math.prod(entries[name].shape))[part])
            self.spaces[SENSED] = Box(-np.inf, np.inf, (count,), np.float64)

    def read(self, observation: Any) -> dict[str, Any]:
        """Return them all, and nothing else of the observation."""
        parts = nested(observation)
        if self._sensed:
            name, part = self._sensed
            parts = {**parts, SENSED: np.ravel(parts[name])[part]}
        return {name: parts[name] for name in self.spaces}


def hidden_part(reading: str | bool | None) -> tuple[str, slice] | None:
    """Return the key and the numbers of a reading, if they are hidden from a policy on images."""
    name, part = _parsed(reading) if isinstance(reading, str) else ("", slice(0))
    return (name, part) if name in STATE_KEYS else None


def overlooked(env: Env) -> list[Finding]:
    """Return a warning if the actions are positions that only a scene's hidden state shows."""
    if not hidden_part(reading := find_reading(env, among_states=True)):
        return []
    text = f"Actions are positions, but only the hidden state shows them, as {reading}. "
    remedy = (
        f"If the real robot measures that, set 'env.positions={reading}'. If not, set it false."
    )
    return [Finding("warning", f"{text}Learners expect steps.", remedy)]


def find_reading(env: Env, *, among_states: bool) -> str | None:
    """Return the numbers of an observation that come to rest at whatever action is held.

    A speed, or a copy of the last action, follows the action too, but keeps other numbers moving.

    Args:
        env: It is played in for a few short episodes.
        among_states: The policy reads all numbers. If not, only a vector that holds the position
            and nothing else will do, since the rest is hidden state.
    """
    actions = check_actions(env.action_space)
    entries = named_entries(as_dict(env.observation_space)).values()
    vectors = sorted((at for at in entries if len(at.shape) == 1), key=lambda at: at.shape)
    axes, rng = actions.shape[0], np.random.default_rng(0)
    readings = [
        (entry.name, slice(start, start + axes), entry.shape[0] == axes)
        for entry in vectors
        if among_states or (entry.shape[0] == axes and entry.name not in STATE_KEYS)
        for start in range(entry.shape[0] - axes + 1)
    ]
    middle, half = (actions.high + actions.low) / 2, (actions.high - actions.low) / 2
    rested = 0
    for seed, reach in enumerate(_REACHES):
        action = (middle + reach * half * rng.choice([-1, 1], axes)).astype(actions.dtype)
        if not readings or not (seen := _hold(env, vectors, action, seed)):
            continue
        readings = [
            (name, part, whole)
            for name, part, whole in readings
            if (np.abs(seen[name][-1, part] - action) <= _ARRIVED * half).all()
        ]
        moves = np.abs(np.diff(np.hstack(list(seen.values())), axis=0))
        rested += reach == min(_REACHES) and bool((moves[-1] <= _AT_REST * moves.max(0)).all())
    if not readings or rested < 2:
        return None
    name, part, whole = readings[0]
    return name if whole else f"{name}[{part.start}:{part.stop}]"


def with_positions(layout: ObservationLayout, reading: str, actions: Box) -> ObservationLayout:
    """Return the layout of a task whose actions command this part of its vectors."""
    (name, part), axes, start = _parsed(reading), actions.shape[0], 0
    if hidden_part(reading) and any(entry.name == SENSED for entry in layout.proprio):
        name, part = SENSED, slice(None)
    for entry in layout.proprio:
        size = math.prod(entry.shape)
        if entry.name == name:
            first, stop = part.start or 0, part.stop or size
            if stop - first != axes or stop > size:
                raise InputError(
                    f"env.positions: {reading} is not {axes} of that vector's {size} numbers. "
                    "Name one reading for each action axis."
                )
            low, high = actions.low.tolist(), actions.high.tolist()
            positions = Positions(start=start + first, low=low, high=high)
            return layout.model_copy(update={"positions": positions})
        start += size
    names = [entry.name for entry in layout.proprio]
    hint = suggest(name, names) if names else "List it in env.proprio."
    raise InputError(f"env.positions: the policy reads no vector {name!r}. {hint}")


def _parsed(reading: str) -> tuple[str, slice]:
    match = _READING.fullmatch(reading)
    assert match
    part = slice(int(match["start"]), int(match["stop"])) if match["start"] else slice(None)
    return match["name"], part


def _hold(env: Env, vectors: list[Entry], action: Any, seed: int) -> dict[str, NDArray[Any]]:
    """Return each vector at every step, or nothing if the episode ends too soon to tell."""
    observation, ended, seen = adapter.reset(env, seed=seed)[0], False, []
    for _ in range(_HELD):
        seen.append([entry.vector(nested(observation)) for entry in vectors])
        if ended:
            break
        observation, _, terminated, truncated, _ = adapter.step(env, action)
        ended = terminated or truncated
    columns = zip(vectors, zip(*seen, strict=True), strict=True)
    return {at.name: np.array(rows) for at, rows in columns} if len(seen) > _HELD // 2 else {}
