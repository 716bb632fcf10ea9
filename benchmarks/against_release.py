"""Whole runs, beside those of release 630e403. That is taken from the checkout's history."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from timing import Row, Rows, short
from workloads import problem

RELEASE = "630e403"
_HERE = Path(__file__).parent
_REACH = {"algo": {"name": "pasf"}, "env": {"name": "reach"}, "seeds": [0]}
_SMALL = ("tasid", "ppo")
_UNIT = f"runs a CPU hour, beside release {RELEASE}"

Seconds = Counter[str]


def pasf() -> Rows:
    """Compare whole runs of `pasf reach`, and print where their time goes."""
    seconds = []
    for release in (False, True):
        (run,) = timed(_REACH | {"preset": "cpu"}, release=release)
        seconds.append(_shown(sum(map(Seconds, run["stages"]), Seconds()), release))
        print(f"    ends at {short(run['score']['test'])} m in the test domains")
    return {"pasf": Row(3600 / seconds[0], 3600 / seconds[1], _UNIT)}


def paper() -> Rows:
    """Compare them at the paper's size, from one early epoch, one late one and the final score."""
    schedule = {"name": "pasf", "early_epochs": 1, "aligned_epochs": 1, "skew_from": 2}
    job = _REACH | {"algo": schedule, "preset": "paper", "iterations": 2}
    seconds = [
        _shown(_extrapolated(*timed(job, release=release)), release) for release in (False, True)
    ]
    return {"pasf_paper": Row(3600 / seconds[0], 3600 / seconds[1], _UNIT)}


def memory() -> Rows:
    """Compare the peak memory of two epochs, with few updates and little scoring."""
    brief = {"name": "pasf", "sac_updates": 5, "vae_early_batches": 5, "vae_batches": 5}
    brief |= {"early_epochs": 1, "aligned_epochs": 1, "sac_from": 0, "skew_from": 2}
    brief |= {"eval_episodes": 2, "progress_episodes": 1, "ler_states": 8, "diagnostics_every": 0}
    jobs = {"pasf": _REACH | {"algo": brief}}
    jobs |= {algo: _REACH | {"algo": {"name": algo}, "env": {"name": "lock"}} for algo in _SMALL}
    rows = {}
    for name, job in jobs.items():
        job |= {"preset": "paper", "iterations": 2}
        ours, theirs = (timed(job, release=release)[0]["peak_mb"] for release in (False, True))
        rows[f"memory/{name}"] = Row(ours, theirs, f"MB at the peak, beside release {RELEASE}")
    return rows


def timed(job: dict[str, Any], *, release: bool) -> list[dict[str, Any]]:
    """Return what `timed_runs.py` prints, in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        if release:
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=_HERE.parent)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        printed = subprocess.check_output(
            [sys.executable, _HERE / "timed_runs.py", json.dumps(job)],
            env=os.environ | ({"PYTHONPATH": folder} if release else {}),
        )
    return list(json.loads(printed))


def _extrapolated(run: dict[str, Any]) -> Seconds:
    """Encoding the buffer anew takes longer as that grows. The warm-up counts once."""
    whole, (early, late, total) = problem("pasf", "reach", "paper"), map(Seconds, run["stages"])
    settings, (first, second) = whole.algo, run["env_steps"]
    total["rest"] += early["rest"] - late["rest"]
    for epoch in range(1 + math.ceil((whole.stop.env_steps - first) / (second - first))):
        measured, held = (late, second) if settings.skewed_after(epoch) else (early, first)
        total["refresh"] += measured["refresh"] * (first + epoch * (second - first)) / held
        total["fit_vae"] += (
            early["fit_vae"]
            if settings.aligned_only_in(epoch)
            else late["fit_vae"] * settings.vae_batches_in(epoch) / settings.vae_batches
        )
        total["scoring"] += late["scoring"] * ((epoch + 1) % settings.eval_every == 0)
        total.update({kind: late[kind] for kind in ("fit_sac", "store", "rest")})
    return total


def _shown(seconds: Seconds, release: bool) -> float:
    parts = ", ".join(f"{kind} {short(spent)}" for kind, spent in seconds.items() if spent > 0.5)
    print(f"  {RELEASE if release else 'blockrl'}: {short(seconds.total())} s, of which {parts}")
    return seconds.total()
