"""`runs.csv`: a row a run, named by what `blockrl train` needs to redo it."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from blockrl.platform.spec.keys import leaves
from blockrl.platform.spec.raw import spec_from_names
from blockrl.platform.spec.resolve import Spec, resolve

TABLE = Path(__file__).with_name("runs.csv")
SHIFTS = TABLE.with_name("shifts.csv")
"""A row a run and shift."""
SETTING = ["algo", "env", "preset", "settings"]
RUN = [*SETTING, "seed"]
_WATCHING = ("algo.eval_every", "algo.diagnostics_every")
"""These change what a run logs, and neither its policy nor its score."""


def name_of(spec: Spec) -> dict[str, Any]:
    """Return the `RUN` columns. `settings` has the overrides that differ from the preset."""
    problem = spec.problem
    algo, env = problem.algo.name, problem.env.name
    given = {"preset": spec.preset, "seed": problem.seed}
    values = dict(leaves(spec.dump()))
    if body := values.get("env.body"):  # A scene with no goals of its own opens only with it.
        given["env.body"] = body
    if data := values.get("data.path"):  # `page.md` says how each is recorded.
        given["data.path"] = f"logs/{Path(data).name}"
    if example := values.get("env.module_dir"):
        given["env.module_dir"] = values["env.module_dir"] = f"examples/{Path(example).name}"
    for section in ("env.", "stop.", "algo."):  # Each one's defaults depend on those before.
        plain = dict(leaves(resolve(spec_from_names(algo, env, given), complete=True).dump()))
        given |= {k: v for k, v in values.items() if k.startswith(section) and v != plain.get(k)}
    if any(key.startswith("env.view.") for key in given):  # Else the rest is chosen to suit it.
        given |= {key: value for key, value in values.items() if key.startswith("env.view.")}
    if spec.origin:  # `page.md` says which run that is.
        given["from"] = "runs/old"
    settings = " ".join(
        f"{key}={json.dumps(value, separators=(',', ':'))}".replace('"', "")
        for key, value in sorted(given.items())
        if key not in (*RUN, *_WATCHING) and value is not None
    )
    return dict(zip(RUN, (algo, env, spec.preset, settings, problem.seed), strict=True))


def command(algo: str, env: str, preset: str, settings: str) -> str:
    """Return the words that follow `blockrl train`, less the seed."""
    words = [algo, env, "" if preset == "cpu" else f"preset={preset}", *settings.split()]
    return " ".join(f"'{word}'" if "[" in word else word for word in words if word)


def read(file: Path = TABLE) -> pd.DataFrame:
    """Return every run, or every row of `SHIFTS`."""
    return pd.read_csv(file, dtype={"commit": str}).fillna({"settings": ""})


def add(rows: list[dict[str, Any]]) -> None:
    """Write rows to the table. A run that is already there is replaced."""
    _merge(TABLE, rows, RUN)


def add_shifts(rows: list[dict[str, Any]]) -> None:
    """Write rows to `SHIFTS`, likewise."""
    _merge(SHIFTS, rows, [*RUN, "shift"])


def _merge(file: Path, rows: list[dict[str, Any]], key: list[str]) -> None:
    table = pd.concat([read(file), pd.DataFrame(rows)])
    table = table.drop_duplicates(key, keep="last").sort_values(RUN)
    table.to_csv(file, index=False, float_format="%.7g")
