"""What a resume would make of a stored run. Only `reopen` changes a file."""

from collections.abc import Mapping
from typing import Any

from blockrl.algorithms.core.settings import Stop
from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.preflight import check_inputs
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.migrations.keypoints import keep_old_policy
from blockrl.platform.runs.storage import Storage, checkpoint_names
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.resolve import Spec

_MOVABLE = ("env.module_dir", "algo.module_dir", "data.path")
_RESUMABLE = ("stop.", "resources.", "checkpoint.", "log", *_MOVABLE)


def plan_resume(storage: Storage, folder: RunFolder, overrides: Mapping[str, Any]) -> Spec | None:
    """Return the spec that a run goes on with, or None if nothing is left to do.

    Args:
        storage: The run's.
        folder: Its files, perhaps without checkpoints.
        overrides: The resume's.

    Raises:
        InputError: If it cannot go on.
    """
    spec, summary = resumed_spec(folder, overrides), folder.summary_if_sound()
    has_policy, stop = any(folder.policy_dir.glob("[!.]*")), spec.problem.stop
    can_restore = bool(checkpoint_names(storage))
    # A finished run that has lost its policy gets it back from its checkpoint.
    done = summary and summary["status"] == "finished" and (has_policy or not can_restore)
    if done and (stop.share_spent(summary or {}) == 1 or stop == folder.read_spec().problem.stop):
        return None
    untrained = summary and folder.summary_file.exists() and not summary["iterations"]
    if has_policy and not can_restore and not untrained:
        raise InputError(
            f"{storage.address} has no checkpoint, so training on would replace the policy. "
            "`blockrl evaluate` still scores it. To train again from the start, delete policy/."
        )
    check_inputs(spec)
    return spec


def resumed_spec(folder: RunFolder, overrides: Mapping[str, Any]) -> Spec:
    """Return a run's spec with a resume's overrides. A `stop` replaces the whole budget."""
    overrides = flatten(overrides)
    if any(key.startswith("stop.") for key in overrides):
        overrides = {**dict.fromkeys(f"stop.{name}" for name in Stop.model_fields), **overrides}
    spec = folder.read_spec(overrides)
    if fixed := [key for key in overrides if not key.startswith(_RESUMABLE)]:
        raise InputError(
            f"{fixed[0]} cannot change once a run has started. A resume may set stop, resources, "
            "checkpoint, log, data.path and a module_dir; for anything else, train a new run."
        )
    return spec


def reopen(folder: RunFolder, spec: Spec) -> None:
    """Make a run unfinished, and give it the spec that it goes on with."""
    keep_old_policy(folder.path)
    folder.mend_summary()
    folder.update_summary("pending")
    folder.write_spec(spec)
