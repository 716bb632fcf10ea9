"""`from`: start a run with the weights of another."""

from dataclasses import dataclass
from typing import Any

import torch

from blockrl.algorithms.core.policy import Policy
from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.registry import find_algorithm
from blockrl.envs.errors import InputError
from blockrl.platform.runs.checkpoints import read_state
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.policy_files import read_run_policy
from blockrl.platform.runs.shift_files import policy_digest
from blockrl.platform.runs.storage import find_storage

_SHAPING = ("encoder", "latent_size", "channels", "related_objects", "hidden", "relative_goal")


@dataclass(frozen=True)
class Origin:
    """What a run takes over."""

    state: dict[str, Any]
    """For `Trainer.adopt`."""
    record: dict[str, Any]
    """For `summary.json`."""


def check_origin(address: str, problem: Problem) -> None:
    """Raise `InputError` unless the run at this address has weights that fit the problem's."""
    if problem.algo.kind != "goal":
        raise InputError(f"--from is for goal methods, and {problem.algo.name} is none.")
    with find_storage(address).reading() as path:
        theirs = read_run_policy(path)
    with problem.env.opened() as task:
        method = find_algorithm(problem.algo.name).method()
        own = method.new_trainer(problem.algo, task.task_spec, 0, torch.device("cpu")).policy
    ours, given = _shape(own), _shape(theirs)
    if key := next((key for key in ours if ours[key] != given[key]), None):
        raise InputError(
            f"--from: the policy of {address} does not fit this run. Its {key} is {given[key]}, "
            f"where this one's is {ours[key]}. Give both the same method, sizes and spaces."
        )


def read_origin(address: str) -> Origin:
    """Return a run's policy, and whatever else its newest checkpoint holds but the buffer."""
    with find_storage(address).reading() as path:
        folder = RunFolder(path)
        state = read_state(folder.checkpoint_dir)
        state.pop("buffer", None)
        record = {
            "run": address,
            "iterations": folder.read_summary()["iterations"],
            "policy": policy_digest(path),
            "checkpoint": bool(state),
        }
        return Origin(state | {"policy": dict(read_run_policy(path).state_dict())}, record)


def _shape(policy: Policy) -> dict[str, Any]:
    layout = getattr(policy, "layout", None)
    return {
        **{key: policy.description.get(key) for key in _SHAPING},
        "number of action axes": len(policy.description.get("action_low", ())),
        "number of cameras": layout and len(layout.cameras),
        "env.frames": layout and layout.frames,
        "count of proprio": layout and layout.proprio_size,
        "count of weights": sum(tensor.numel() for tensor in policy.state_dict().values()),
    }
