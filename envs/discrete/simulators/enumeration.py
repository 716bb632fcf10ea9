"""Build a simulator's table by listing the states that its starts can reach."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.contract import Flags, Indices, Simulator, Values

MAX_STATES = 200_000
MAX_ENTRIES = 20_000_000
"""The limit on horizon × reachable states × actions."""
MAX_STARTS = 5_000

Step = Callable[[Any, int], tuple[Hashable, float, bool]]
"""From a state and an action to the next state, the reward, and whether the episode ends."""
T = TypeVar("T")

_QUIET_DRAWS, _QUIET_DRAWS_A_START = 300, 8


@dataclass(frozen=True)
class Listing:
    """States in the order of reaching them, starts first, and tables [states, actions]."""

    states: list[Hashable]
    ended: Flags
    successors: Indices
    rewards: Values
    starts: int

    def simulator(self, horizon: int) -> Simulator:
        """Return the tables for every step."""
        shape = (horizon, *self.successors.shape)
        return Simulator(
            successors=np.broadcast_to(self.successors, shape),
            rewards=np.broadcast_to(self.rewards, shape),
            starts=tuple(range(self.starts)),
            ended=self.ended,
            labels=tuple(map(str, self.states)),
        )


def list_states(
    starts: Sequence[Hashable],
    step: Step,
    actions: range,
    horizon: int | None,
    limit: int,
    remedy: str,
) -> Listing:
    """Search breadth first, or raise `InputError` as soon as there are more states than `limit`.

    Args:
        starts: Distinct states.
        step: The dynamics.
        actions: The environment's own numbers.
        horizon: The search goes no deeper. None is to the end.
        limit: It is lowered to keep the table within `MAX_ENTRIES`.
        remedy: Ends the refusal.
    """
    limit = min(limit, MAX_ENTRIES // ((horizon or 1) * len(actions)))
    nodes: list[tuple[Hashable, bool]] = [(start, False) for start in starts]
    numbers, depths = {node: number for number, node in enumerate(nodes)}, [0] * len(nodes)
    successors, rewards = [], []
    for number, (state, ended) in enumerate(nodes):
        row, paid = [number] * len(actions), [0.0] * len(actions)
        for column, action in enumerate(() if ended or depths[number] == horizon else actions):
            after, paid[column], ends = step(state, action)
            row[column] = numbers.setdefault((after, ends), len(nodes))
            if row[column] == len(nodes):
                nodes.append((after, ends))
                depths.append(depths[number] + 1)
        if len(nodes) > limit:
            raise InputError(
                f"The simulator passes the limit of {limit:,} states within {depths[-1]} steps of "
                f"its starts. {remedy}"
            )
        successors.append(row)
        rewards.append(paid)
    ended_flags = np.array([ended for _, ended in nodes])
    states = [state for state, _ in nodes]
    return Listing(states, ended_flags, np.array(successors), np.array(rewards), len(starts))


def draw_starts(resets: Iterable[tuple[Hashable, T]], remedy: str) -> dict[Hashable, T]:
    """Return the first of each distinct start, once many resets in a row have shown no new one."""
    found: dict[Hashable, T] = {}
    quiet = 0
    for start, how in resets:
        quiet = quiet + 1 if start in found else 0
        found.setdefault(start, how)
        if len(found) > MAX_STARTS:
            raise InputError(f"The simulator passes the limit of {MAX_STARTS:,} starts. {remedy}")
        if quiet > _QUIET_DRAWS + _QUIET_DRAWS_A_START * (len(found) - 1):
            break
    return found
