"""The figures of the results page."""

from functools import partial

import discrete_tables
import goal_tables
import pandas as pd
from cells import pick
from matplotlib.figure import Figure

from blockrl.platform.report import style
from blockrl.platform.report.blocks import Chart
from blockrl.platform.report.data.published import LOCK_EPISODES


def svgs(runs: pd.DataFrame) -> dict[str, bytes]:
    """Return each figure by its name."""
    charts = [
        Chart(name, "", partial(draw, runs), (style.PAGE, 2.4))
        for name, draw in (("goal-distances", _goal_distances), ("lock-episodes", _lock_episodes))
    ]
    return {chart.title: style.render(chart)["svg"] for chart in charts}


def _goal_distances(runs: pd.DataFrame, figure: Figure) -> None:
    methods, panels = list(goal_tables.METHODS), figure.subplots(1, 4, sharex=True, sharey=True)
    for axes, env in zip(panels, goal_tables.TASKS, strict=True):
        for row, words in enumerate(methods):
            group = pick(runs, words, env)
            for split, colour, lift in (("train", style.GREY, -0.15), ("test", "#0072b2", 0.15)):
                shares = group[split] / group["do_nothing"]
                label = None if row or env != "reach" else f"{split.title()} domains"
                axes.plot(shares, [row + lift] * len(shares), "o", ms=3, c=colour, label=label)
        style.reference(axes, 1, upright=True)
        axes.set_title(env.title())
    labels = [
        words.replace(" algo.augmentation=", ", ").replace(" algo.", ", ") for words in methods
    ]
    panels[0].set(yticks=range(len(methods)), yticklabels=labels, ylim=(len(methods) - 0.5, -0.5))
    figure.supxlabel("Final distance, over doing nothing's. A dot is a seed.", size="medium")
    figure.legend(loc="outside upper center", ncols=2)


def _lock_episodes(runs: pd.DataFrame, figure: Figure) -> None:
    axes, horizons = figure.subplots(), discrete_tables.HORIZONS
    names = ["TASID-EM", "TASID", "PPO+RND", "PPO"]
    for name, colour in zip(names, style.colours(names), strict=True):
        groups = (discrete_tables.at_horizon(runs, name, horizon) for horizon in horizons)
        axes.plot(horizons, [*map(discrete_tables.to_solve, groups)], "o-", c=colour, label=name)
        if theirs := LOCK_EPISODES.get(name):
            medians = [pd.Series(theirs[horizon]).median() for horizon in horizons]
            axes.plot(horizons, medians, "o:", c=colour, mfc="white", label=f"{name}, the paper's")
    axes.set(yscale="log", xticks=horizons, xlabel="Horizon", ylabel="Episodes to solve")
    style.count_ticks(axes.yaxis)
    figure.legend(loc="outside right center")
