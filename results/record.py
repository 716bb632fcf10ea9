"""Add the finished runs in some folders to `runs.csv`. Run it on the machine that trained them.

Their scores under shifts, where they have any, go to `shifts.csv`.
"""

import argparse
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import table

from blockrl.platform.policies.evaluation import evaluate
from blockrl.platform.runs import shift_files
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.keys import leaves

_COUNTS = ("episodes", "env_steps", "wall_s", "cpu_s")


def _processor() -> str:
    """Return this machine's processor. Virtual machines give every EPYC one name, however old."""
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return info["model name"] + ", family 23" * (info["cpu family"] == "23")


def _rows(folders: list[Path], commit: str, scored_in: str | None) -> Iterator[dict[str, Any]]:
    processor = _processor()
    for run in (RunFolder(file.parent) for f in folders for file in f.rglob("summary.json")):
        summary = run.read_summary()
        if summary["status"] == "finished":
            score = summary["score"]
            if scored_in:
                score |= evaluate(run.path, {"env.name": scored_in}, None, None)
            yield {
                **table.name_of(run.read_spec()),
                **{key: summary[key] for key in _COUNTS},
                "commit": commit,
                "processor": processor,
                **dict(leaves({k: v for k, v in score.items() if k != "domains"})),
            }


def _shift_rows(folders: list[Path], commit: str) -> Iterator[dict[str, Any]]:
    for file in (file for folder in folders for file in folder.rglob(shift_files.SCORES)):
        run, kept = file.parents[1], json.loads(file.read_bytes())
        if kept["policy"] == shift_files.policy_digest(run):
            name = table.name_of(RunFolder(run).read_spec())
            for shift, score in kept["shifts"].items():
                yield {**name, "commit": commit, "shift": shift, **score}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="RUN_OR_SWEEP")
    parser.add_argument("--commit", default="HEAD", help="the commit that trained them")
    parser.add_argument("--shifts-only", action="store_true", help="leave runs.csv as it is")
    parser.add_argument("--scored-in", metavar="ENV", help="for a robot with no true distance")
    arguments = parser.parse_args()
    short = subprocess.check_output(["git", "rev-parse", "--short", arguments.commit], text=True)
    table.add_shifts(list(_shift_rows(arguments.folders, short.strip())))
    if arguments.shifts_only:
        parser.exit()
    if not (found := list(_rows(arguments.folders, short.strip(), arguments.scored_in))):
        parser.error("These folders hold no finished run.")
    table.add(found)
