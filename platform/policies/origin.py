"""`from`: start a run with the weights of another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import safetensors.numpy
import torch
import xxhash

from blockrl.algorithms.core.policy import Policy
from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.addresses import find_storage
from blockrl.platform.runs.checkpoints import Reader
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.migrations.checkpoints import migrate_networks
from blockrl.platform.runs.policy_files import read_run_policy

_SHAPING = ("encoder", "latent_size", "channels", "related_objects", "hidden", "relative_goal")


@dataclass(frozen=True)
class Origin:
    """What a run takes over."""

    policy: Policy
    state: dict[str, Any]
    """For `Trainer.adopt`."""
    record: dict[str, Any]
    """For `summary.json`."""


def check_origin(address: str, problem: Problem) -> None:
    """Raise `InputError` unless the run at this address has weights that fit the problem's."""
    if problem.algo.kind != "goal":
        raise InputError(f"--from is for goal methods on images, and {problem.algo.name} is none.")
    origin = read_origin(address)
    with problem.env.opened() as task:
        method = find_algorithm(problem.algo.name).method()
        trainer = method.new_trainer(problem.algo, task.task_spec, 0, torch.device("cpu"))
    ours, given = _shape(trainer.policy), _shape(origin.policy)
    if key := next((key for key in ours if ours[key] != given[key]), None):
        raise InputError(
            f"--from: the policy of {address} does not fit this run. Its {key} is {given[key]}, "
            f"where this one's is {ours[key]}. Give both the same method, sizes and spaces."
        )
    try:
        trainer.adopt(origin.state)
    except InputError as error:
        raise InputError(
            f"--from: {address} does not fit this run. {error} Give both the same method and "
            f"sizes, or take its policy alone with --from {address}/policy."
        ) from None


def read_origin(address: str, say: Callable[[str], None] = lambda _: None) -> Origin:
    """Return all that a run's newest sound checkpoint holds but the buffer, or else its policy."""
    storage = find_storage(address)
    with storage.reading() as path:
        policy, summary = read_run_policy(path), RunFolder(path).summary_if_sound() or {}
    try:
        found = Reader(storage, say).state(but="buffer")
    except InputError as error:
        raise InputError(
            f"--from: {error} Or take its policy alone with --from {address}/policy."
        ) from None
    if found:
        state = migrate_networks({"buffer": None} | found[0])
        iterations = found[1]["progress"]["iteration"]
        del state["buffer"]
        if "policy" in state:  # `policy/` may be of another iteration.
            policy.load_state_dict(policy.state_dict() | state["policy"])
    else:
        state, iterations = {}, summary.get("iterations")
        say(f"warning: {address} has no checkpoint, so its policy is all that is taken.")
    record = {
        "run": address,
        "iterations": iterations,
        "policy": xxhash.xxh3_64_hexdigest(safetensors.numpy.save(policy.snapshot().weights)),
        "checkpoint": bool(found),
    }
    return Origin(policy, state | {"policy": dict(policy.state_dict())}, record)


def _shape(policy: Policy) -> dict[str, Any]:
    layout = getattr(policy, "layout", None)
    return {
        **{key: policy.description.get(key) for key in _SHAPING},
        "number of action axes": len(policy.description.get("action_low", ())),
        "number of cameras": layout and len(layout.cameras),
        "env.frames": layout and layout.frames,
        "count of proprio": layout and layout.proprio_size,
        "count of weights": sum(
            tensor.numel()
            for name, tensor in policy.state_dict().items()
            if name.startswith(("encoder.", "actor."))
        ),
    }
