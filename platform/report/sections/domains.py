"""The final distance in each domain, which a split's mean can hide."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from blockrl.platform.report import style
from blockrl.platform.report.blocks import Block, Cell, Chart, Table
from blockrl.platform.report.data.estimates import mean
from blockrl.platform.report.data.groups import Group

_PREFIX = "domains."


def domain_blocks(where: str, groups: list[Group], label: str) -> Iterator[Block]:
    """Yield a chart and a table of these finished groups, on one task."""
    runs = [run for group in groups for run in group.finished]
    keys = list(dict.fromkeys(key for run in runs for key in run.score if key.startswith(_PREFIX)))
    names = [key.removeprefix(_PREFIX) for key in keys]
    if len(keys) < 2:
        return
    groups = [group for group in groups if any(map(group.scores, keys))]
    still = [value for group in groups for value in group.scores("do_nothing")]

    def draw(figure: Figure) -> None:
        axes, entries = figure.subplots(), dict[str, Any]()
        offsets = np.linspace(-0.3, 0.3, len(groups) + 2)[1:-1]
        colours = style.colours(group.method for group in groups)
        for group, offset, colour in zip(groups, offsets, colours, strict=True):
            seeds = [(x + offset, v) for x, key in enumerate(keys) for v in group.scores(key)]
            axes.plot(*zip(*seeds, strict=True), ".", color=colour, ms=3.5, alpha=0.45, mew=0)
            means = np.array([group.mean(key) for key in keys], dtype=float)
            line = axes.plot(np.arange(len(keys)) + offset, means, "o", color=colour)[0]
            entries[f"{group.title} (n={len(group.finished)})"] = line
        splits = [name.partition("/")[0] for name in names]
        for x in (x for x in range(1, len(keys)) if splits[x] != splits[x - 1]):
            axes.axvline(x - 0.5, color=style.GREY, lw=0.6)
        if still:
            entries["do nothing"] = style.reference(axes, float(np.mean(still)))
        axes.set_xticks(range(len(keys)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set(ylabel=label, xlim=(-0.5, len(keys) - 0.5))
        axes.set_ylim(bottom=0)
        axes.grid(False, axis="x")
        style.legend(figure, entries)

    caption = "Each method's best setting: the mean over n seeds, and the seeds as small dots."
    yield Chart(f"{where}, distance by domain", caption, draw, (style.PAGE, 2.4))
    rows: list[dict[str, Cell]] = [
        {"Domain": name, **{group.title: mean(group.scores(key)) for group in groups}}
        for name, key in zip(names, keys, strict=True)
    ]
    caption = f"The mean {label}, ± a 95% Student-t interval."
    yield Table(f"{where}, each domain's distance", caption, rows, folded=True)
