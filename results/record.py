"""Add finished runs to `runs.csv`: python results/record.py RUN_OR_SWEEP…"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.draft import draft_from_names
from blockrl.platform.spec.keys import flatten, leaves
from blockrl.platform.spec.resolve import Spec, resolve

TABLE = Path(__file__).with_name("runs.csv")
RUN = ["algo", "env", "preset", "settings", "seed"]


def changed_settings(spec: Spec) -> dict[str, Any]:
    """Return the overrides that, with the method, environment, preset and seed, give `spec`."""
    problem = spec.problem
    given = {"preset": spec.preset, "seed": problem.seed}
    values = flatten(spec.dump())
    for section in ("env.", "algo.", "stop."):  # Each one's defaults depend on those before.
        plain = flatten(
            resolve(draft_from_names(problem.algo.name, problem.env.name, given)).dump()
        )
        given |= {k: v for k, v in values.items() if k.startswith(section) and v != plain[k]}
    return {key: value for key, value in given.items() if "." in key and value is not None}


def row(spec: Spec, summary: dict[str, Any], commit: str) -> dict[str, Any]:
    """Return a run's row."""
    score = {key: value for key, value in summary["score"].items() if key != "domains"}
    settings = sorted(changed_settings(spec).items())
    return {
        "algo": spec.problem.algo.name,
        "env": spec.problem.env.name,
        "preset": spec.preset,
        "settings": " ".join(f"{key}={json.dumps(value)}" for key, value in settings),
        "seed": spec.problem.seed,
        **{key: summary[key] for key in ("episodes", "env_steps", "wall_s", "cpu_s")},
        "commit": commit,
        **dict(leaves(score)),
    }


def add(rows: list[dict[str, Any]]) -> None:
    """Write rows to the table. A run that is already there is replaced."""
    old = [pd.read_csv(TABLE, dtype={"commit": str})] if TABLE.exists() else []
    table = pd.concat([*old, pd.DataFrame(rows)]).fillna({"settings": ""})
    table = table.drop_duplicates(RUN, keep="last").sort_values(RUN)
    table.to_csv(TABLE, index=False, float_format="%.6g")


def _finished(folders: list[str]) -> Iterator[RunFolder]:
    found = (RunFolder(file.parent) for f in folders for file in Path(f).rglob("summary.json"))
    return (run for run in found if run.read_summary()["status"] == "finished")


if __name__ == "__main__":
    head = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
    add([row(run.read_spec(), run.read_summary(), head) for run in _finished(sys.argv[1:])])
