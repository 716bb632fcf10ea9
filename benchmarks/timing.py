"""Time contenders in turns, and compare their medians."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

Work = Callable[[], float]
"""Does a piece of work, and returns how much it did: steps, frames or updates."""

OURS = "blockrl"
REPEATS = 7


class Clock(NamedTuple):
    """What a rate is measured against."""

    read: Callable[[], float]
    unit: str


CPU = Clock(time.process_time, "CPU second")
"""For work in this process. Other programs on the machine hardly move it."""
WALL = Clock(time.perf_counter, "second")


def device_clock(device: str) -> Clock:
    """Return `CPU`, or for a GPU the wall time once that has caught up."""
    if device == "cpu":
        return CPU
    import torch

    def read() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    return Clock(read, f"second on {torch.cuda.get_device_name()}")


class Row(NamedTuple):
    """A figure, and the one that it is compared with."""

    ours: float
    peer: float
    unit: str

    @property
    def ratio(self) -> float:
        """Ours over the peer's."""
        return self.ours / self.peer


Rows = dict[str, Row]


def median_rates(
    contenders: Mapping[str, Work], clock: Clock = CPU, repeats: int = REPEATS
) -> dict[str, float]:
    """Return each contender's median rate, and print it with its range.

    Each first works once untimed. Then they take turns, in an order that is reversed after every
    round, so that a drift in the machine's speed falls on all alike.
    """
    for work in contenders.values():
        work()
    # Or a contender pays for the collector's passes over the others' libraries.
    gc.collect()
    gc.freeze()
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(repeats):
        for name in order:
            started = clock.read()
            amount = contenders[name]()
            rates[name].append(amount / (clock.read() - started))
        order.reverse()
    gc.unfreeze()
    medians = {name: statistics.median(values) for name, values in rates.items()}
    for name, values in rates.items():
        print(f"  {name}: {short(medians[name])} ({short(min(values))} to {short(max(values))})")
    return medians


def compare(
    ours: Work, peers: Mapping[str, Work], what: str, clock: Clock = CPU, repeats: int = REPEATS
) -> Row:
    """Return our median rate, beside that of the fastest peer."""
    rates = median_rates({OURS: ours, **peers}, clock, repeats)
    fastest = max(peers, key=rates.__getitem__)
    return Row(rates[OURS], rates[fastest], f"{what} a {clock.unit}, beside {fastest}")


def repeated(work: Work, times: int) -> Work:
    """Return a longer piece of work, for one that is too short to time."""
    return lambda: sum(work() for _ in range(times))


def short(value: float) -> str:
    """Return a figure to three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.12g}"
