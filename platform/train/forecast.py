"""How far a run has come within an iteration, and how long it has left, final score included."""

import threading
import time
from collections.abc import Mapping
from statistics import fmean

from blockrl.envs.common.tally import TALLY
from blockrl.platform.console.display import Reading

_UNTIMED_S = {"updates": 1e-2}
"""What a unit is taken to cost until any of its kind has been timed, by its last word."""
_OTHER_S = 5e-4


class Forecast:
    """The main thread says what is left before each iteration. Any thread may read it."""

    def __init__(self, share: float) -> None:
        """Start where the budget stands."""
        self._share = self._first_share = self._spent = share
        self._started = self._read_at = time.monotonic()
        self._iterations, self._iteration_s, self._text = -1, 0.0, ""
        self._work: Mapping[str, float] | None = None
        self._earlier = TALLY.counts.copy(), TALLY.seconds.copy()
        self._lock = threading.Lock()
        self._begin_iteration()

    def expect(self, spent: float, work: Mapping[str, float] | None, text: str) -> None:
        """Begin an iteration, or the final score.

        Args:
            spent: The share of the budget.
            work: The units that are left of each kind, if the method knows.
            text: What the last iteration came to.
        """
        with self._lock:
            self._spent, self._work, self._text = spent, work, text
            self._iterations += 1
            self._begin_iteration()
            self._iteration_s = (self._began_at - self._started) / max(self._iterations, 1)

    def read(self) -> Reading:
        """Return how it stands. The share never falls, however the time left is revised."""
        with self._lock:
            now, left = time.monotonic(), self._left()
            passed, self._read_at = now - self._read_at, now
            if left is not None:
                self._share += (1 - self._share) * passed / max(passed + left, 1e-9)
            doing = TALLY.doing
            count = TALLY.counts[doing] - self._counts[doing]
            activity = f"({count:,} {doing})" if count else doing and f"({doing})"
            return Reading(min(self._share, 0.99), left, f"{self._text}  {activity}".strip())

    def _begin_iteration(self) -> None:
        self._began_at, self._counts = time.monotonic(), TALLY.counts.copy()

    def _left(self) -> float | None:
        if self._work is not None:
            done = {unit: TALLY.counts[unit] - self._counts[unit] for unit in self._work}
            return sum(max(n - done[unit], 0) * self._each(unit) for unit, n in self._work.items())
        if self._spent <= self._first_share:
            return None
        # At the pace so far, with the final score as one more iteration.
        iterations = self._iterations * (1 - self._spent) / (self._spent - self._first_share)
        under_way = min(time.monotonic() - self._began_at, self._iteration_s)
        return (iterations + 1) * self._iteration_s - under_way

    def _each(self, unit: str) -> float:
        """Return the seconds of a unit: its own so far, or else those of like ones."""
        counts, seconds = self._earlier
        timed = {
            other: (TALLY.seconds[other] - seconds.get(other, 0)) / count
            for other in self._work or ()
            if (count := TALLY.counts[other] - counts[other])
        }
        kind = unit.rpartition(" ")[2]
        alike = [each for other, each in timed.items() if other.endswith(kind)]
        return timed.get(unit, fmean(alike or [_UNTIMED_S.get(kind, _OTHER_S)]))
