"""Write docs/results.md from `runs.csv`: python results/publish.py"""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import table
from pending import ESTIMATES, pending

from blockrl.platform.report import published
from blockrl.platform.report.estimates import half_width
from blockrl.platform.report.groups import METHOD_NAMES

Row = dict[str, str]

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"
FIRST_TUNING_SEED = 100
LEARNED = 0.9
"""A method has learned if every seed ends within this share of doing nothing's distance."""
KEPT = 0.9
COMMAND = "`blockrl train …`"
MARKS = {
    "AMD EPYC": "",
    "Intel(R) Xeon(R) Processor": "§",
    "Intel Xeon": "†",
    "Intel(R) Xeon(R) Processor @ 2.00GHz": "‡",
}
"""The processors, fastest first. `page.md` explains the marks."""


def page() -> str:
    """Return the page: `page.md`, with its tables filled in."""
    runs = table.read()
    if unknown := set(runs["processor"]) - MARKS.keys():
        raise SystemExit(f"Add {unknown.pop()!r} to MARKS in publish.py, and to page.md.")
    reported = runs[runs["seed"] < FIRST_TUNING_SEED]
    lock, lava = (reported[reported["env"] == env] for env in ("lock", "lava"))
    baseline = lock["algo"].str.startswith("ppo")
    harder = reported["settings"].str.contains("env.webcam|env.frames") | (
        reported["env"] == "push-two"
    )
    logged = reported["settings"].str.contains("data.path|env.instances=1|stop.env_steps=2000$")
    staged = reported["settings"].str.contains("env.scene=paper")
    plain = reported[~harder & ~logged & ~staged]
    imported = plain[plain["env"].str.contains(":")]
    minigrid = imported["env"].str.startswith("minigrid:")
    shifts = table.read(table.SHIFTS)
    tables = {
        "lock": _discrete(lock[~baseline]),
        "baselines": _discrete(lock[baseline]),
        "lava": _discrete(lava),
        **{env: _goal(plain[plain["env"] == env]) for env in published.GOAL_DISTANCES},
        "staged": _goal(reported[staged]),
        "scenes": _scenes(imported[~minigrid]),
        "minigrid": _minigrid(imported[minigrid]),
        "harder": _shares(reported[harder]),
        "logged": _shares(reported[logged]),
        "kept": _kept(shifts),
        "shifts": _shifts(shifts[shifts["env"] == "reach"]),
        "not_run": _not_run(runs),
    }
    filled = {name: _markdown(list(rows)) for name, rows in tables.items()}
    hours = f"{runs['cpu_s'].sum() / 3600:.1f}"
    template = (HERE / "page.md").read_text(encoding="utf-8")
    return template.format(**filled, runs=len(runs), hours=hours)


def _groups(runs: pd.DataFrame) -> list[tuple[tuple[str, ...], pd.DataFrame]]:
    def natural(item: tuple[tuple[str, ...], pd.DataFrame]) -> list[str | float]:
        parts = re.split(r"(\d+\.?\d*)", " ".join(item[0]))
        return [float(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(runs.groupby(table.SETTING), key=natural)


def _discrete(runs: pd.DataFrame) -> Iterator[Row]:
    for (algo, env, preset, settings), group in _groups(runs):
        words = dict(word.split("=") for word in settings.split())
        horizon = int(words.pop("env.horizon", 10))
        error = (group["eta"] - float(words.get("env.eta", 0.1))).abs().max()
        as_in_paper = env == "lock" and not any(key.startswith("env.") for key in words)
        name = METHOD_NAMES["ppo" if words.get("algo.bonus") == "0.0" else algo]
        name += "+DR" * ("algo.pretraining_episodes" in words)
        theirs = published.LOCK_EPISODES.get(name, {}).get(horizon) if as_in_paper else None
        yield {
            COMMAND: f"`{table.command(algo, env, preset, settings)}`",
            "Seeds that solve": f"{group['episodes_to_solve'].notna().sum()} of {len(group)}",
            "Return ÷ v^ρ": _interval(group["ratio"]),
            "Episodes used": _count(group["episodes"].median()),
            "Episodes to solve": _count(group["episodes_to_solve"].fillna(math.inf).median()),
            "The paper's": _count(pd.Series(theirs).median()) if theirs else "",
            "Worst error in η": f"{error:.3f}" if words.get("algo.eta") == "auto" else "",
            "v^ρ, nominal, blind, random": ", ".join(
                f"{group[key].mean():.2f}"
                for key in ("robust_return", "nominal", "blind", "random")
            ),
            "CPU s": _seconds(group),
        }


def _minigrid(runs: pd.DataFrame) -> Iterator[Row]:
    for setting, group in _groups(runs):
        yield {
            COMMAND: f"`{table.command(*setting)}`",
            "Success": ", ".join(f"{rate:.0%}" for rate in group["success"]),
            "Return": _interval(group["return"]),
            "Random play": f"{group['random'].mean():.2f}",
            "Episodes used": _count(group["episodes"].median()),
            "CPU s": _seconds(group),
        }


def _goal(runs: pd.DataFrame) -> Iterator[Row]:
    for (algo, env, preset, settings), group in _groups(runs):
        own = settings.replace("env.scene=paper", "").strip()
        variant = " trained on test" if own == "algo.train_on=test" else own
        theirs = published.GOAL_DISTANCES[env].get(METHOD_NAMES[algo] + variant)
        error_rate = group["latent_error_rate.test"].mean()
        yield {
            COMMAND: f"`{table.command(algo, env, preset, settings)}`",
            "Seeds": str(len(group)),
            "Training": _interval(group["train"]),
            "Validation": _interval(group["validation"]),
            "Test": _interval(group["test"]),
            "Do nothing": f"{group['do_nothing'].mean():.3f}",
            "Learned": _verdict(group),
            "The paper's test": f"{theirs:.3f}" if theirs else "",
            "Latent error rate, test": "" if math.isnan(error_rate) else f"{error_rate:.2f}",
            "Steps": _count(group["env_steps"].median()),
            "CPU s": _seconds(group),
        }


def _scenes(runs: pd.DataFrame) -> Iterator[Row]:
    for setting, group in _groups(runs):
        successes = {
            f"Success, {split}": ", ".join(f"{rate:.0%}" for rate in group[f"success.{split}"])
            for split in ("train", "validation", "test")
        }
        yield {
            COMMAND: f"`{table.command(*setting)}`",
            **successes,
            "Doing nothing": f"{group['do_nothing_success'].mean():.0%}",
            "Test distance (m)": _interval(group["test"]),
            "Doing nothing (m)": f"{group['do_nothing'].mean():.3f}",
            "Learned": _verdict(group),
            "CPU s": _seconds(group),
        }


def _shares(runs: pd.DataFrame) -> Iterator[Row]:
    for setting, group in _groups(runs):
        yield {
            COMMAND: f"`{table.command(*setting)}`",
            **{
                split.title(): _interval(group[split] / group["do_nothing"])
                for split in ("train", "validation", "test")
            },
            "Steps": _count(group["env_steps"].median()),
            "CPU s": _seconds(group),
        }


def _kept(scores: pd.DataFrame) -> Iterator[Row]:
    for setting, group in _groups(scores):
        gains = 1 - group.groupby("shift")["share"].mean()
        kept = gains / gains["none"]
        alone = kept[kept.index.str.endswith("/strong") & ~kept.index.str.startswith("all")]
        short = alone[alone < KEPT].sort_values()
        yield {
            COMMAND: f"`{table.command(*setting)}`",
            "Seeds": str(group["seed"].nunique()),
            "Gain, unshifted": f"{gains['none']:.0%}",
            f"Shifts that leave {KEPT:.0%}": f"{len(alone) - len(short)} of {len(alone)}",
            "The worst of the rest": ", ".join(
                f"`{name.removesuffix('/strong')}` {share:.0%}" for name, share in short[:5].items()
            ),
            "All, mild": f"{kept['all/mild']:.0%}",
            "All, strong": f"{kept['all/strong']:.0%}",
        }


def _shifts(scores: pd.DataFrame) -> Iterator[Row]:
    scores = scores.assign(kind=scores["shift"].str.partition("/")[0])
    for kind, rows in scores.groupby("kind", sort=False):
        shares = {
            f"`{table.command(*setting)}`": group.groupby("shift")["share"].mean()
            for setting, group in _groups(rows)
        }
        cells = {name: ", ".join(f"{v:.2f}" for v in values) for name, values in shares.items()}
        yield {"Shift": f"`{kind}`", **cells}


def _verdict(group: pd.DataFrame) -> str:
    for split, verdict in (("test", "yes"), ("train", "training domains only")):
        if (group[split] < LEARNED * group["do_nothing"]).all():
            return verdict
    return "no"


def _not_run(runs: pd.DataFrame) -> Iterator[Row]:
    times = {name: (seconds, "") for name, seconds in json.loads(ESTIMATES.read_text()).items()}
    times |= {table.command(*key): _time(group) for key, group in _groups(runs)}
    for name, specs in pending().items():
        if name not in times:
            raise SystemExit(f"`{name}` has no run and no estimate. Run results/pending.py first.")
        seconds, mark = times[name]
        yield {
            COMMAND: f"`{name}`",
            "Seeds": ", ".join(str(spec.problem.seed) for spec in specs),
            "CPU minutes a seed": _count(math.ceil(seconds / 60)) + mark,
        }


def _interval(values: pd.Series) -> str:
    if len(values) < 3:
        return ", ".join(f"{value:.3f}" for value in values)
    return f"{values.mean():.3f} ± {half_width(values.to_numpy()):.3f}"


def _count(value: float) -> str:
    return "∞" if math.isinf(value) else f"{value:,.0f}"


def _time(group: pd.DataFrame) -> tuple[float, str]:
    """Return the median CPU seconds of the seeds on the group's fastest processor, and its mark."""
    fastest = min(group["processor"], key=list(MARKS).index)
    return group["cpu_s"][group["processor"] == fastest].median(), MARKS[fastest]


def _seconds(group: pd.DataFrame) -> str:
    seconds, mark = _time(group)
    return _count(seconds) + mark


def _markdown(rows: list[Row]) -> str:
    if not rows:
        return "None."
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
