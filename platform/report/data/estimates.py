"""Statistics over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from blockrl.platform.report.data.records import Values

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


def stratified_iqm(tasks: Sequence[Sequence[float]]) -> Estimate:
    """Return the interquartile mean of all tasks' seeds, where every task weighs the same."""
    weights = np.concatenate([np.full(len(task), 1 / len(task) / len(tasks)) for task in tasks])
    samples = np.concatenate(_resampled(tasks, 0), axis=1)
    order = samples.argsort(axis=1)
    ends = weights[order].cumsum(axis=1)
    inside = ends.clip(0.25, 0.75) - (ends - weights[order]).clip(0.25, 0.75)
    return _with_percentiles(2 * (np.take_along_axis(samples, order, axis=1) * inside).sum(axis=1))


def stratified_improvement(
    first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]
) -> Estimate:
    """Return the mean over tasks of P(X > Y) + ½·P(X = Y)."""
    pairs = zip(_resampled(first, 0), _resampled(second, 1), strict=True)
    wins = [(1 + np.sign(x[:, :, None] - y[:, None])).mean(axis=(1, 2)) / 2 for x, y in pairs]
    return _with_percentiles(np.mean(wins, axis=0))


def _resampled(tasks: Sequence[Sequence[float]], seed: int) -> list[Values]:
    """Return each task's seeds as they are, and then drawn anew, [1 + resamples, seeds]."""
    rng = np.random.default_rng(seed)
    return [np.vstack([task, rng.choice(sorted(task), (_RESAMPLES, len(task)))]) for task in tasks]


def _with_percentiles(values: Values) -> Estimate:
    low, high = np.percentile(values[1:], [2.5, 97.5]).tolist()
    return Estimate(float(values[0]), low, high, symmetric=False)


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
