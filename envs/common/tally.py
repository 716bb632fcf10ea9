"""What this process has done so far, by kind of work. Progress bars and estimates read it."""

import time
from collections import Counter, defaultdict

STEPS = "steps"
"""Of an environment, for learning or for scoring."""


class Tally:
    """Counts units of work. The time since the last count is booked to the next."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.doing = ""
        """The unit last counted, or what has been announced since."""
        self._counted_at = time.perf_counter()

    def add(self, unit: str, count: int = 1) -> None:
        """Count finished work."""
        before, self._counted_at = self._counted_at, time.perf_counter()
        self.seconds[unit] += self._counted_at - before
        self.counts[unit] += count
        self.doing = unit

    def announce(self, activity: str) -> None:
        """Name what happens next, and book the time since the last count to nothing."""
        self.doing, self._counted_at = activity, time.perf_counter()


TALLY = Tally()


def updates_of(loss: str) -> str:
    """Return the unit of a loss's gradient steps."""
    return f"{loss.removeprefix('default_')} updates"
