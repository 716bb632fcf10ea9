"""From the runs of one setting to the cells of a table."""

import math

import pandas as pd

from blockrl.platform.report.data.estimates import half_width

Row = dict[str, str]

LEARNED = 0.9
"""A method has learned if every seed ends within this share of doing nothing's distance."""
MARKS = {
    "AMD EPYC": "",
    "Intel(R) Xeon(R) Processor": "§",
    "Intel Xeon": "†",
    "Intel(R) Xeon(R) Processor @ 2.60GHz": "†",
    "Intel(R) Xeon(R) Processor @ 2.00GHz": "‡",
    "AMD EPYC, family 23": "‡",
}
"""The processors, fastest first. `page.md` explains the marks."""
NOT_RUN = "not run"


def pick(runs: pd.DataFrame, words: str, env: str) -> pd.DataFrame:
    """Return the rows of a method and its settings, as `blockrl train` takes them, on a task."""
    algo, *settings = words.split()
    preset = "paper" if "preset=paper" in settings else "cpu"
    own = " ".join(sorted(set(settings) - {"preset=paper"}))
    return runs[
        (runs[["algo", "env", "preset", "settings"]] == [algo, env, preset, own]).all(axis=1)
    ]


def interval(values: pd.Series, digits: int = 3) -> str:
    """Return a mean and its interval, or each value if there are fewer than three."""
    if len(values) < 3:
        return ", ".join(f"{value:.{digits}f}" for value in values) or NOT_RUN
    return f"{values.mean():.{digits}f} ± {half_width(values.to_numpy()):.{digits}f}"


def learned(group: pd.DataFrame) -> bool:
    """Return whether every seed clearly beats doing nothing in the test domains."""
    return bool((group["test"] < LEARNED * group["do_nothing"]).all())


def distance(group: pd.DataFrame) -> str:
    """Return the test distance, marked if the method has not learned."""
    return interval(group["test"]) + "°" * (not learned(group))


def count(value: float) -> str:
    """Return a whole number, or ∞."""
    return "∞" if math.isinf(value) else f"{value:,.0f}"


def cpu_time(group: pd.DataFrame, unit_s: int = 1) -> str:
    """Return the median CPU time of the seeds on the group's fastest processor, with its mark."""
    if group.empty:
        return ""
    fastest = min(group["processor"], key=list(MARKS).index)
    return count(group["cpu_s"][group["processor"] == fastest].median() / unit_s) + MARKS[fastest]


def markdown(rows: list[Row]) -> str:
    """Return a table."""
    head = list(rows[0])
    lines = [head, ["---"] * len(head), *([row.get(key, "") for key in head] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
