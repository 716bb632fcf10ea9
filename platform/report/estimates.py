"""Statistics over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from blockrl.platform.report.records import Values

IQM_SEEDS = 4
"""With fewer, nothing is trimmed and the interquartile mean is the mean."""
COMPARISON_SEEDS = 3

_RESAMPLES = 2000
_CURVE_POINTS = 300


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval, which is NaN for one seed."""

    value: float
    low: float
    high: float
    symmetric: bool = True


def half_width(samples: Values) -> Values:
    """Return t(0.975, n − 1) · s / √n over the first axis, or NaN for one sample."""
    count = len(samples)
    if count < 2:
        return np.full(samples.shape[1:], np.nan)
    return np.asarray(stats.t.ppf(0.975, count - 1) * samples.std(axis=0, ddof=1) / np.sqrt(count))


def mean(values: Sequence[float]) -> Estimate | None:
    """Return the mean, with Student's interval."""
    if not values:
        return None
    centre, half = float(np.mean(values)), float(half_width(np.array(values)))
    return Estimate(centre, centre - half, centre + half)


def median(values: Sequence[float]) -> float | None:
    """Return the median. Values may be infinite."""
    return float(np.median(values)) if values else None


def interquartile_mean(values: Sequence[float]) -> Estimate | None:
    """Return the mean of the middle half, with a percentile bootstrap's interval."""
    if len(values) < IQM_SEEDS:
        return None
    resamples = np.random.default_rng(0).choice(sorted(values), (_RESAMPLES, len(values)))
    low, high = np.percentile(stats.trim_mean(resamples, 0.25, axis=1), [2.5, 97.5]).tolist()
    return Estimate(float(stats.trim_mean(values, 0.25)), low, high, symmetric=False)


def improvement(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """Return P(X > Y) + ½·P(X = Y) over pairs of seeds, and Mann–Whitney's two-sided p."""
    test = stats.mannwhitneyu(first, second)
    return float(test.statistic / (len(first) * len(second))), float(
        np.nan_to_num(test.pvalue, nan=1)
    )


def align(curves: list[tuple[Values, Values]], *, finished: bool) -> tuple[Values, Values]:
    """Put seeds' curves on one axis, on which every point has every seed.

    Args:
        curves: Each seed's rising x, and its y. A score holds until the next one.
        finished: Whether a seed that ends early keeps its last score. If not, all end with it.

    Returns:
        x, [points], and y, [seeds, points].
    """
    ends = [x[-1] for x, _ in curves]
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= (max if finished else min)(ends))]
    if len(grid) > _CURVE_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _CURVE_POINTS).round().astype(int)]
    return grid, np.array([y[np.searchsorted(x, grid, side="right") - 1] for x, y in curves])
