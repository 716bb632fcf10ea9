"""Write docs/results.md from `runs.csv`: python results/publish.py"""

import math
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from scipy import stats

from blockrl.platform.report import published

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"
GROUP = ["env", "algo", "preset", "settings"]
PAPER_NAMES = {
    "tasid": "TASID",
    "ppo": "PPO",
    "ppo-rnd": "PPO+RND",
    "pasf": "PA-SF",
    "skewfit": "Skew-Fit",
    "skewfit-rad": "Skew-Fit+RAD",
    "misa": "MISA",
    "dbc": "DBC",
}


def page() -> str:
    """Return the page: `page.md`, with its tables filled in."""
    runs = pd.read_csv(HERE / "runs.csv", dtype={"commit": str}).fillna({"settings": ""})
    goal = runs["do_nothing"].notna()
    tables = {"discrete": _table(_discrete(runs[~goal])), "goal": _table(_goal(runs[goal]))}
    return (HERE / "page.md").read_text(encoding="utf-8").format(**tables)


def _discrete(runs: pd.DataFrame) -> Iterator[dict[str, str]]:
    for (env, algo, preset, settings), group in runs.groupby(GROUP):
        words = dict(word.split("=") for word in settings.split())
        horizon = int(words.pop("env.horizon", 10))
        as_in_paper = env == "lock" and not any(key.startswith("env.") for key in words)
        name = "ppo" if words.get("algo.bonus") == "0.0" else algo
        theirs = published.LOCK_EPISODES.get(PAPER_NAMES.get(name, ""), {}).get(horizon)
        yield {
            "`blockrl train …`": _command(algo, env, preset, settings),
            "Seeds that solve": f"{group['episodes_to_solve'].notna().sum()} of {len(group)}",
            "Return ÷ v^ρ": _interval(group["ratio"]),
            "Episodes used": _count(group["episodes"].median()),
            "Episodes to solve": _count(group["episodes_to_solve"].fillna(math.inf).median()),
            "The paper's": _count(pd.Series(theirs).median()) if theirs and as_in_paper else "",
            "v^ρ, nominal, blind, random": ", ".join(
                f"{group[key].mean():.2f}"
                for key in ("robust_return", "nominal", "blind", "random")
            ),
            "CPU s": _count(group["cpu_s"].median()),
        }


def _goal(runs: pd.DataFrame) -> Iterator[dict[str, str]]:
    for (env, algo, preset, settings), group in runs.groupby(GROUP):
        theirs = published.GOAL_DISTANCES[env].get(PAPER_NAMES.get(algo, ""))
        yield {
            "`blockrl train …`": _command(algo, env, preset, settings),
            "Seeds": str(len(group)),
            "Training": _interval(group["train"]),
            "Validation": _interval(group["validation"]),
            "Test": _interval(group["test"]),
            "Do nothing": f"{group['do_nothing'].mean():.3f}",
            "The paper's test": f"{theirs:.3f}" if theirs and not settings else "",
            "Latent error rate, test": _interval(group["latent_error_rate.test"]),
            "Steps": _count(group["env_steps"].median()),
            "CPU s": _count(group["cpu_s"].median()),
        }


def _command(algo: str, env: str, preset: str, settings: str) -> str:
    words = [algo, env, "" if preset == "cpu" else f"preset={preset}", settings]
    return f"`{' '.join(filter(None, words))}`"


def _interval(values: pd.Series) -> str:
    if len(values) < 3:
        return ", ".join(f"{value:.3f}" for value in values)
    half_width = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():.3f} ± {half_width:.3f}"


def _count(value: float) -> str:
    return "∞" if math.isinf(value) else f"{value:,.0f}"


def _table(rows: Iterator[dict[str, str]]) -> str:
    listed = list(rows)
    lines = [list(listed[0]), ["---"] * len(listed[0]), *(row.values() for row in listed)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
