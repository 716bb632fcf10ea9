import math
from statistics import median

import numpy as np
import pytest

from blockrl.platform.report import style, tables
from blockrl.platform.report.blocks import Table
from blockrl.platform.report.data import estimates, published
from blockrl.platform.report.data.estimates import Estimate


def test_the_interval_of_a_mean_is_students():
    # s = 1, and printed tables give t(0.975, 2) = 4.303.
    found = estimates.mean([1.0, 2.0, 3.0])

    half = 4.303 / math.sqrt(3)
    assert (found.low, found.value, found.high) == pytest.approx((2 - half, 2, 2 + half), abs=1e-3)


def test_one_seed_has_no_interval():
    assert math.isnan(estimates.mean([1.0]).low)
    assert tables.cell_text(estimates.mean([1.0])) == ("1.00", "")


def test_the_interquartile_mean_ignores_the_outer_quarters():
    found = estimates.interquartile_mean([1000, 3, -50, 4, 5, 2, 6, 7])

    assert found.value == (3 + 4 + 5 + 6) / 4
    assert found.low < found.value < found.high
    assert estimates.interquartile_mean([1, 2, 3]) is None


def test_improvement_counts_pairs_and_ties_as_half():
    first, second = [1, 2, 2, 5], [0, 2, 3]
    wins = sum((a > b) + (a == b) / 2 for a in first for b in second)

    assert estimates.improvement(first, second)[0] == wins / 12
    # Two of the C(6, 3) = 20 orders are as extreme as this one.
    assert estimates.improvement([4, 5, 6], [1, 2, 3]) == pytest.approx((1, 2 / 20))
    assert estimates.improvement([1, 1, 1], [1, 1, 1]) == (0.5, 1)


@pytest.mark.parametrize(
    ("finished", "x", "y"),
    [
        (True, [2, 3, 4, 5], [[1, 3, 3, 3], [20, 20, 40, 50]]),
        (False, [2, 3], [[1, 3], [20, 20]]),
    ],
)
def test_every_point_of_a_curve_has_every_seed(finished, x, y):
    curves = [(np.array([1, 3]), np.array([1, 3])), (np.array([2, 4, 5]), np.array([20, 40, 50]))]

    grid, seeds = estimates.align(curves, finished=finished)

    assert (grid.tolist(), seeds.tolist()) == (x, y)


def test_csv_keeps_numbers_whole_and_latex_rounds_them():
    rows = [{"A": "x", "B": Estimate(-0.123456, -0.223456, -0.023456), "C": math.inf, "D": None}]
    table = Table("Title", "Caption.", rows)

    assert tables.as_csv(table) == b"A,B,B low,B high,C\nx,-0.123456,-0.223456,-0.023456,inf\n"
    assert r"x & $-$0.123 $\pm$ 0.100 & $\infty$ \\" in tables.as_latex(table).decode()


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("$x_{$", r"\$x\_\{\$"),
        (r"\input{a}", r"\textbackslash{}input\{a\}"),
        ("[1] 5% & ^^5c", r"{[}1{]} 5\% \& \textasciicircum{}\textasciicircum{}5c"),
        ("a\n\\b\0", r"a \textbackslash{}b?"),
        ("é 実", "é U+5B9F"),
    ],
)
def test_latex_sets_any_name_as_text(text, latex):
    lines = tables.as_latex(Table(text, "", [{"Run": text}])).decode().splitlines()

    assert lines[1].startswith(r"\begin{tabular}")
    assert lines[5] == rf"{latex} \\"


def test_no_two_lines_of_a_figure_share_a_colour():
    colours = style.colours(["other", "TASID", "TASID", "PPO"])

    assert len(set(colours)) == 4
    assert colours[1] == style.colours(["TASID"])[0]


def test_the_published_seeds_give_the_medians_that_the_paper_prints():
    medians = {
        method: [median(seeds) / 1000 for seeds in by_horizon.values()]
        for method, by_horizon in published.LOCK_EPISODES.items()
    }

    assert medians["TASID"] == [17, 32, 42, 54, 142, 156]
    assert medians["PPO+RND"] == [18, 141, 147, 459, math.inf, math.inf]
    assert medians["PPO+RND+DR"] == [53, 214, *[math.inf] * 4]
