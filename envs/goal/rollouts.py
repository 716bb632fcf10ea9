"""Play an episode for each of some seeds, on however many instances a task has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.tally import STEPS, TALLY
from blockrl.envs.goal.contract import Frames, GoalEpisodes, GoalTask
from blockrl.envs.goal.layout import Vectors
from blockrl.envs.goal.robot.connection import EpisodeLostError

R = TypeVar("R")
Actions = NDArray[np.float32]
Controller = Callable[[int], Actions]
"""The actions at a step."""
Behaviour = Callable[[slice, GoalEpisodes], Controller]
"""Takes charge of episodes that have just begun, given which rows of the seeds they are."""


class Recording(NamedTuple):
    """What a learner may know of one episode, of any length."""

    frames: Frames
    """The first too."""
    proprio: Vectors
    """The first too."""
    actions: Actions


@dataclass(frozen=True)
class Rollout:
    """Episodes of one domain. The first axis is the episode, and the second any step.

    There are as many steps as the longest episode took. The others repeat their last values.
    """

    frames: Frames
    """The first too."""
    proprio: Vectors
    """The first too."""
    goals: Frames
    actions: Actions
    distances: NDArray[np.float64]
    """After each step."""
    states: NDArray[np.float64] | None
    """The true state after each step, where the environment gives it."""
    successes: NDArray[np.float64]
    """At the last step: 1, 0, or NaN where the environment does not say."""
    lengths: NDArray[np.int64]
    """The steps that each episode really took."""
    terminated: NDArray[np.bool_]
    benchmark_scores: NDArray[np.float64] | None = None
    """At the last step, where the environment gives them."""

    def padded(self, steps: int) -> "Rollout":
        """Return it with so many steps, by repeating the last values."""
        if not (missing := steps - self.actions.shape[1]):
            return self
        names = ("frames", "proprio", "actions", "distances", "states")
        columns: dict[str, Any] = {
            name: np.concatenate([column, column[:, -1:].repeat(missing, axis=1)], axis=1)
            for name in names
            if (column := getattr(self, name)) is not None
        }
        return replace(self, **columns)

    def outcome(self) -> dict[str, NDArray[np.float64]]:
        """Return how each episode ended. NaN stands for what the environment does not say."""
        unknown = np.full(len(self.lengths), np.nan)
        return {
            "distances": self.distances[:, -1],
            "successes": self.successes,
            "benchmark_scores": unknown if self.benchmark_scores is None else self.benchmark_scores,
        }

    @property
    def truths(self) -> NDArray[np.float64]:
        """The true states, or else the distances."""
        return self.distances if self.states is None else self.states


def replaying(actions: Actions) -> Behaviour:
    """Return the behaviour that takes these actions, [episodes, steps, axes]."""
    return lambda rows, _: lambda step: actions[rows, step]


def in_turns(
    task: GoalTask, domain: str, seeds: Sequence[int]
) -> Iterator[tuple[slice, GoalEpisodes]]:
    """Yield an episode for every seed, a batch at a time, with the batch's rows of `seeds`."""
    return _each_turn(task, domain, seeds, lambda rows, episodes: (rows, episodes))


def _each_turn(
    task: GoalTask, domain: str, seeds: Sequence[int], use: Callable[[slice, GoalEpisodes], R]
) -> Iterator[R]:
    """Yield what `use` makes of each batch. One whose connection drops begins again."""
    done = 0
    while done < len(seeds):
        with suppress(EpisodeLostError):
            episodes = task.start(domain, seeds[done:])
            rows = slice(done, done + len(episodes.frames))
            yield use(rows, episodes)
            done = rows.stop


def play(
    task: GoalTask,
    domain: str,
    seeds: Sequence[int],
    behaviour: Behaviour,
    steps: int,
    kept: int | None = None,
) -> Rollout:
    """Play at most so many steps, and keep the frames of the first `kept` episodes, or of all.

    An episode that a dropped connection cuts short is played again.
    """
    kept = len(seeds) if kept is None else kept

    def turn(rows: slice, episodes: GoalEpisodes) -> Rollout:
        return _play(episodes, behaviour(rows, episodes), steps, max(kept - rows.start, 0))

    turns = list(_each_turn(task, domain, seeds, turn))
    if len(turns) == 1:
        return turns[0]
    longest = max(turn.actions.shape[1] for turn in turns)
    turns = [turn.padded(longest) for turn in turns]
    columns = ([getattr(turn, field.name) for turn in turns] for field in fields(Rollout))
    return Rollout(*map(_joined, columns))


def _joined(parts: list[Any]) -> Any:
    fitting = all(part is not None and part.shape[1:] == parts[0].shape[1:] for part in parts)
    return np.concatenate(parts) if fitting else None


def _play(episodes: GoalEpisodes, control: Controller, steps: int, kept: int) -> Rollout:
    first = episodes.frames[:kept]
    film = np.empty((len(first), steps + 1, *first.shape[1:]), dtype=np.uint8)
    film[:, 0] = first
    proprio, actions, truths = [episodes.proprio], [], []
    lengths, running = np.zeros(len(episodes.frames), np.int64), np.ones(len(episodes.frames), bool)
    for step in range(steps):
        actions.append(control(step))
        film[:, step + 1] = episodes.step(actions[-1])[:kept]
        proprio.append(episodes.proprio)
        truths.append(last := episodes.truth())
        lengths += running
        TALLY.add(STEPS, int(running.sum()))
        running &= ~np.logical_or(last.terminated, last.truncated)
        if not running.any():
            break
    states = [truth.state for truth in truths if truth.state is not None]
    return Rollout(
        np.ascontiguousarray(film[:, : len(actions) + 1]),
        np.stack(proprio, 1),
        episodes.goals,
        np.stack(actions, 1),
        np.stack([truth.distance for truth in truths], 1),
        np.stack(states, 1) if len(states) == len(truths) else None,
        np.full(len(lengths), np.nan) if last.success is None else last.success.astype(np.float64),
        lengths,
        np.full(len(lengths), last.terminated),
        last.benchmark_score,
    )
