"""A loaded goal policy in a control loop."""

import warnings

import numpy as np
from timing import Rows, Work, compare, repeated

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.policy import Policy
from blockrl.algorithms.core.problem import resolve_problem

_CALLS = 200


def act() -> Rows:
    """Compare `act` on a 640×480 image and goal with `act` on the learner's own size."""
    rows = {}
    for name in ("pasf-grounded", "pasf", "dbc"):
        run = PlainRun(resolve_problem({"name": name}, {"name": "reach"}))
        snapshot = run.workers.snapshot()
        if name == "pasf-grounded":  # As if its planner had been fitted, with two objects.
            snapshot.weights["planner.change"] += 1
            snapshot.weights["actor.relations.found"] += 1
        policy = run.method.policy.restore(snapshot, None)
        large, small = (_calls(policy, *sides) for sides in ((480, 640), (48, 48)))
        rows[f"act/{name}"] = compare(large, {"48×48": small}, "actions")
    return rows


def _calls(policy: Policy, height: int, width: int) -> Work:
    images = np.random.default_rng(0).integers(256, size=(2, height, width, 3), dtype=np.uint8)
    observation = dict(zip(("observation", "desired_goal"), images, strict=True))

    def once() -> int:
        with warnings.catch_warnings(action="ignore"):  # The Sawyer's own images are square.
            policy.act(observation)
        return 1

    return repeated(once, _CALLS)
