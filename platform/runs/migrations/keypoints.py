"""Runs of format 1's `pasf-grounded`, which had a keypoint encoder. They resume as today's.

Their episodes and counts are kept, and the networks are learned anew from those episodes.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from blockrl.envs.common.loading import load

OLD_POLICY = "policy-format-1"


def without_keypoints(state: dict[str, Any], trainer: Any) -> dict[str, Any]:
    """Return the state of a goal learner. Of one with the old design, only its data."""
    if not {"minor", "masks", "colours"} <= state["representation"].keys():
        return state
    scales = {k: v for k, v in state.get("policy", {}).items() if k.startswith("context.")}
    data = {name: state[name] for name in ("buffer", "proprio") if name in state}
    return data | {"policy": dict(trainer.policy.state_dict()) | scales}


def relearn(workers: Any, say: Callable[[str], None]) -> None:
    """Learn today's networks from the stored episodes, if the workers have restored such a run."""
    if workers.progress.notes.pop("lesson", None):
        say(f"Learning new networks from the run's episodes. The old policy is in {OLD_POLICY}/.")
        load("blockrl.algorithms.pasf_grounded.method:ground")(workers)


def keep_old_policy(run: Path) -> None:
    """Copy such a run's policy aside, before a resume replaces it."""
    try:
        stored = json.loads((run / "policy" / "policy.json").read_bytes())
        old = (stored["algo"], stored["description"]["encoder"]) == ("pasf-grounded", "keypoints")
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return
    if old:
        shutil.copytree(run / "policy", run / OLD_POLICY, dirs_exist_ok=True)
