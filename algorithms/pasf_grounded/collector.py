"""Where else the learner's episodes come from: recorded logs, and one robot."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.goal.replay.plan import buffer_layout
from blockrl.algorithms.goal.replay.windows import windows
from blockrl.algorithms.goal.rollout.collector import GoalCollector, draw_seeds
from blockrl.algorithms.pasf_grounded.offline.heading import heading_errors
from blockrl.envs.datasets.logs import Logs, Piece
from blockrl.envs.datasets.settings import DataSettings
from blockrl.envs.goal.contract import Frames
from blockrl.envs.goal.rollouts import Recording

_HELD_SHARE, _MOST_HELD = 0.1, 2000


class GroundedCollector(GoalCollector):
    """Hands both over as the aligned episodes of a single domain."""

    def list_pieces(self, policy: GoalPolicy, _: object) -> Arrays:
        """Return the `pieces` of the logs that are not held out, [pieces, 3]."""
        return {"pieces": np.array(self._split[0])}

    def read(self, policy: GoalPolicy, _: object, pieces: Sequence[Sequence[int]]) -> Arrays:
        """Read some of those."""
        wanted = [Piece(*piece) for piece in pieces]
        return {
            "batches": [self._windows([self._logs.read(piece) for piece in wanted])],
            "episodes": sum(piece.start == 0 for piece in wanted),
            "env_steps": sum(piece.steps for piece in wanted),
        }

    def score_held_out(self, policy: GoalPolicy, _: object) -> Arrays:
        """Return `heading_errors` on the rest."""
        return heading_errors(policy, self._held_out, self.task.task_spec.still())

    def play_once(
        self, policy: GoalPolicy, rng: np.random.Generator, goal: Frames | None, random: bool
    ) -> Arrays:
        """Play a whole episode, towards `goal` or else the task's own."""
        goals, steps = None if goal is None else goal[None], self.task.task_spec.horizon
        behaviour = self._behaviour(policy, rng, goals, random, 1)
        rollout = self._play(0, draw_seeds(rng, 1), behaviour, steps)
        recording = Recording(rollout.frames[0], rollout.proprio[0], rollout.actions[0])
        taken = len(recording.actions)
        return {"batches": [self._windows([recording])], "episodes": 1, "env_steps": taken}

    def _windows(self, recordings: Sequence[Recording]) -> Arrays:
        task_spec = self.task.task_spec
        length = buffer_layout(self.settings, task_spec).aligned_length
        return windows(recordings, length, task_spec.still())

    @cached_property
    def _logs(self) -> Logs:
        return Logs(cast(DataSettings, self.settings.logs), self.task.task_spec)

    @cached_property
    def _split(self) -> tuple[list[Piece], list[Piece]]:
        """The same for every seed, so that runs are scored alike. A lone piece is in both."""
        pieces = self._logs.pieces()
        pieces = [pieces[at] for at in np.random.default_rng(0).permutation(len(pieces))]
        totals = np.cumsum([piece.steps for piece in pieces])
        held = max(int((totals <= min(_HELD_SHARE * totals[-1], _MOST_HELD)).sum()), 1)
        return pieces[held:] or pieces, sorted(pieces[:held])

    @cached_property
    def _held_out(self) -> Arrays:
        return self._windows([self._logs.read(piece) for piece in self._split[1]])
