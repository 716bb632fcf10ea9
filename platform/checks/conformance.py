"""What every method must do, for `resume`, `evaluate`, `export` and remote workers to serve it."""

import json
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import torch

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.policy import Policy, Snapshot
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.settings import PresetName
from blockrl.envs.common.errors import InputError

DOTS = {
    "name": "blockrl.platform.checks.gpu.dots:Dots",
    "horizon": 16,
    "domains": {"train": [{"wall": 0}, {"wall": 60}, {"wall": 120}]},
}
DOT_POSITIONS = {"name": "blockrl.platform.checks.gpu.dots:DotPositions", "horizon": 16}
LOCK = {"name": "lock", "horizon": 5}
_RESUMES = 3


def check_method(algo: Mapping[str, Any], env: Mapping[str, Any]) -> None:
    """Train a method for four `smoke` iterations, and raise `AssertionError` where it falls short.

    It takes seconds, and needs no Ray.

    Args:
        algo: A spec's `algo` section, such as `{"name": "my_method:METHOD"}`.
        env: Its `env` section. `DOTS` and `LOCK` need no renderer.
    """
    problems = {name: resolve_problem(algo, env, preset=name) for name in get_args(PresetName)}
    first, twin = (PlainRun(problems["smoke"]) for _ in range(2))
    other = PlainRun(resolve_problem(algo, env, preset="smoke", seed=1))
    untrained = _weights(first)
    for run in (first, twin, other):
        run.step()
    _require(first.workers.progress.env_steps > 0, "training_step collects nothing.")
    _require(_weights(first) != _weights(other), "The seed changes nothing.")
    _require(
        _weights(first) == _weights(twin),
        "One seed gives two results. Draw from the `rng` and the `noise` that you are given.",
    )
    for _ in range(_RESUMES):
        if first.workers.progress.finished:
            break
        earlier, twin = twin, PlainRun(problems["smoke"])
        try:
            twin.restore(earlier)
        except InputError as error:
            raise AssertionError(str(error)) from None
        for run in (first, twin):
            run.step()
        _require(
            _weights(first) == _weights(twin),
            "A resumed run leaves the unbroken one. Keep state in public attributes, or in "
            "`workers.progress.notes`.",
        )
    _require(_weights(first) != untrained, "Training leaves the policy as it was.")

    score = json.loads(json.dumps(first.method.final_score(first.workers), allow_nan=False))
    _require({"train", "return"} & score.keys(), "The score has neither `train` nor `return`.")
    description, weights = vars(first.workers.snapshot()).values()
    policy = first.method.policy.restore(Snapshot(json.loads(json.dumps(description)), weights))
    _check_acting(policy, *first.workers.task_spec.spaces())


def _check_acting(policy: Policy, observations: Any, actions: Any) -> None:
    observations.seed(0)
    observation, graph = observations.sample(), policy.graph()
    policy.reset()
    _require(actions.contains(action := policy.act(observation)), "`act` leaves the action space.")
    given = observation if isinstance(observation, dict) else {"observation": observation}
    inputs = [
        torch.tensor(given[name])[None] if name in given else example[:1]
        for name, example in graph.inputs.items()
    ]
    with torch.no_grad():
        outputs = graph.module(*inputs)
    exported = outputs[0] if isinstance(outputs, tuple) else outputs
    _require(np.allclose(exported[0].numpy(), action, atol=1e-4), "`graph` and `act` disagree.")


def _weights(run: PlainRun) -> list[bytes]:
    return [array.tobytes() for array in run.workers.snapshot().weights.values()]


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)
