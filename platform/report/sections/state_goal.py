"""The section for a task whose goals are vectors."""

from collections.abc import Iterator
from functools import partial

from blockrl.platform.report.blocks import Block, Cell, titled
from blockrl.platform.report.data.estimates import mean
from blockrl.platform.report.data.groups import Group, split
from blockrl.platform.report.sections.comparisons import (
    cost_table,
    improvement_table,
    results_table,
)
from blockrl.platform.report.sections.curves import learning_curves, loss_curves
from blockrl.platform.report.sections.grids import Measure, heat_maps

_CAPTION = (
    "Success is the environment's own, in the episodes that doing nothing does not solve. "
    "Distances are final ones; lower is better."
)


def state_goal_blocks(place: str, groups: list[Group]) -> Iterator[Block]:
    """Yield the figures and tables of one environment."""
    yield results_table(place, _CAPTION, {group: _cells(group) for group in groups})
    yield from improvement_table(place, groups, "train", "final distance")
    yield cost_table(place, groups)
    distance = Measure("mean distance", partial(Group.mean, key="train"), "{:.3f}".format, True)
    yield from heat_maps(place, groups, [distance])
    for task in split(groups, Group.env):
        where = titled(place, task[0].task)
        for column, name in (("score/success", "success"), ("score/train", "final distance")):
            yield from learning_curves(f"{where}, {name}", task, {column: ""}, ("env_steps", name))
        yield from loss_curves(where, task, "env_steps")


def _cells(group: Group) -> dict[str, Cell]:
    return {
        "Success": mean(group.scores("success")),
        "Benchmark's own": mean(group.scores("benchmark")),
        "Distance": mean(group.scores("train")),
        "Do nothing": group.mean("do_nothing"),
    }
