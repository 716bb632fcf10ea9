"""What `import blockrl` offers."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.robot.connection import keeping
from blockrl.platform.console.display import Display
from blockrl.platform.runs.addresses import find_storage, new_storage
from blockrl.platform.runs.files import TRIAL_RUN
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.raw import spec_from_file, spec_from_names
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.train.launch import Console, start_run

if TYPE_CHECKING:
    import pandas as pd

    from blockrl.algorithms.core.policy import Policy


@dataclass(frozen=True)
class Run:
    """A run, as its folder stands."""

    path: str
    """Its folder, or its `s3://` address."""
    summary: dict[str, Any]
    """`summary.json`."""
    progress: "pd.DataFrame"
    """`progress.csv`: a row an iteration."""


@keeping()
def train(
    algo: str | Path,
    env: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Run:
    """Train a run, as `blockrl train` does.

    Args:
        algo: A method's name. With no `env` and no `data.path`, a spec file.
        env: A bundled environment, a Gymnasium id, `module:Id-v0` or `module:callable`.
        overrides: Settings by dotted key, such as `{"env.horizon": 40}`.
        out: The run's folder or `s3://` address. Left out: a new folder in `runs/`.
        quiet: Show no progress.

    Raises:
        InputError: For bad input. Other errors pass through, and leave a run that can resume.
    """
    if env is None:
        raw = spec_from_file(algo, overrides or {})
    else:
        raw = spec_from_names(str(algo), env, overrides or {})
    with Display(None if quiet else sys.stderr) as display:
        spec = resolve(raw, complete=True)
        storage = new_storage(out, raw.name)
        start_run(spec, storage, Console(display))
    return load_run(storage.address)


def load_run(path: str | Path) -> Run:
    """Return a stored run, finished or not, given its folder or `s3://` address."""
    storage = find_storage(path)
    if "spec.yaml" not in storage.names() and TRIAL_RUN in storage.names():
        storage = storage.child(TRIAL_RUN)
    with storage.reading() as local:
        if not (folder := RunFolder(local)).spec_file.is_file():
            raise InputError(f"{storage.address} is not a run. For a sweep, use load_runs.")
        return Run(storage.address, folder.read_summary(), folder.read_progress())


def load_runs(*paths: str | Path | Iterable[str | Path], curves: bool = False) -> "pd.DataFrame":
    """Return every run at or below these folders or addresses, a row each.

    The columns are `run`, `status`, `seed`, the settings by dotted key, the counts, and `score.…`.
    Nothing that a run names is imported.

    Args:
        paths: Runs, sweeps, Tune's experiments, or folders of them.
        curves: Give a row an iteration, with the columns of `progress.csv` in place of the score.
    """
    from blockrl.platform.report.data.frames import as_frame

    listed = [p for given in paths for p in ([given] if isinstance(given, str | Path) else given)]
    return as_frame([find_storage(path) for path in listed], curves=curves)


def load_policy(run: str | Path | Run) -> "Policy":
    """Return a run's policy, with `reset()` and `act(observation)`.

    It needs no Ray, and nothing in the run is executed: import a plug-in's module first.
    """
    from blockrl.platform.runs.policy_files import read_policy

    with find_storage(run.path if isinstance(run, Run) else run).reading() as path:
        return read_policy(path)
