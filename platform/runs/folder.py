"""A run's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any, Literal

import blockrl
from blockrl.algorithms.core.state.format import FORMAT
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.registry import bundled_name
from blockrl.platform.runs.files import (
    CHECKPOINTS,
    NewerFormatError,
    json_bytes,
    read_json,
    write_atomically,
)
from blockrl.platform.runs.inputs import keep_inputs
from blockrl.platform.runs.migrations.planner import with_pusher
from blockrl.platform.runs.migrations.specs import with_fingerprint, with_lenient_table
from blockrl.platform.runs.progress_log import read_rows
from blockrl.platform.runs.trust import import_remembered, remember_plugins
from blockrl.platform.spec.raw import RawSpec, spec_from_file
from blockrl.platform.spec.resolve import Spec, resolve
from blockrl.platform.spec.syntax import write_yaml

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["pending", "running", "interrupted", "failed", "finished"]

OWN_NAMES = frozenset(
    {"spec.yaml", "summary.json", "progress.csv", "policy", "checkpoint", "inputs", "diagnostics"}
)
_SHARED_ENV = ("env.name", "env.horizon", "env.size", "env.frames", "env.proprio")


class RunFolder:
    """The files of one run, on this machine."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.spec_file = path / "spec.yaml"
        self.summary_file = path / "summary.json"
        self.progress_file = path / "progress.csv"
        self.policy_dir = path / "policy"
        self.checkpoint_dir = path / CHECKPOINTS
        self.diagnostics_dir = path / "diagnostics"

    def create(self, spec: Spec, findings: Sequence[Finding] = ()) -> None:
        """Write all that `blockrl resume` needs to start the run, and what its checks warned of."""
        self.write_spec(kept := keep_inputs(spec, self.path / "inputs"))
        remember_plugins(vars(kept.problem.algo))
        self.update_summary("pending", findings={str(found): found.hinders for found in findings})

    def read_spec(self, overrides: Mapping[str, Any] | None = None) -> Spec:
        """Return the run's spec. Of what it names, only plug-ins that the user knows are read."""
        if not self.spec_file.is_file():
            raise InputError(f"{self.path} is not a run: it has no spec.yaml.")
        stored = import_remembered(spec_from_file(self.spec_file, overrides or {}))
        values = with_fingerprint(
            with_lenient_table(stored.values), self.policy_dir / "policy.json"
        )
        values = with_pusher(values, self.policy_dir / "weights.safetensors")
        return resolve(_in_bundled_env(replace(stored, values=values)))

    def write_spec(self, spec: Spec) -> None:
        """Write the spec, with paths inside the run relative to it."""

        def text(path: Path) -> str:
            return str(path.relative_to(self.path) if path.is_relative_to(self.path) else path)

        write_atomically({self.spec_file: write_yaml(spec.dump(text)).encode()})

    def read_summary(self) -> dict[str, Any]:
        """Return `summary.json`, or that of a run that has yet to start."""
        path = self.summary_file
        return blank_summary() | (read_json(path) if path.exists() else {})

    def summary_if_sound(self) -> dict[str, Any] | None:
        """Return `summary.json`, or None if it is damaged."""
        try:
            return self.read_summary()
        except NewerFormatError:
            raise
        except InputError:
            return None

    def mend_summary(self) -> None:
        """Replace a damaged `summary.json`. A resume takes all that it needs from a checkpoint."""
        if self.summary_if_sound() is None:
            write_atomically({self.summary_file: json_bytes({"status": "interrupted"})})

    def update_summary(self, status: Status, **values: Any) -> None:
        """Set the status and other entries of `summary.json`. Only a finished run has a score."""
        blank: dict[str, Any] = {"score": {}, "learned": None, "error": None}
        summary = {**self.read_summary(), "status": status, **blank, **values}
        summary["versions"] = _versions()
        write_atomically({self.summary_file: json_bytes(summary)})

    def read_progress(self) -> "pd.DataFrame":
        """Return `progress.csv`."""
        import pandas as pd

        return pd.DataFrame(read_rows(self.progress_file)).apply(pd.to_numeric, errors="coerce")


def blank_summary() -> dict[str, Any]:
    """Return the summary of a run that has yet to start."""
    counts = {"iterations": 0, "episodes": 0, "env_steps": 0, "wall_s": 0.0}
    return {"format": FORMAT, "status": "pending", **counts, "versions": {}, "score": {}}


def _in_bundled_env(raw: RawSpec) -> RawSpec:
    """Where a bundled environment replaces a user's, drop the keys that were that one's own."""
    new, old = (bundled_name(str(at.get("env.name"))) for at in (raw.overrides, raw.values))
    if old or not new:
        return raw
    kept = {k: v for k, v in raw.values.items() if not k.startswith("env.") or k in _SHARED_ENV}
    return replace(raw, values=kept)


@cache
def _versions() -> dict[str, str]:
    libraries = ("ray", "torch", "numpy", "gymnasium", "mujoco", "minigrid")
    ours = {"blockrl": blockrl.__version__, "python": python_version()}
    return {**ours, **{name: version(name) for name in libraries}}
