"""Fit a spec's `resources` to a cluster, or say why they never can. Imports no Ray."""

from collections import Counter
from dataclasses import dataclass

from blockrl.envs.errors import InputError
from blockrl.platform.spec.sections import Resources

Bundle = dict[str, float]

_CPU_SHARES = (1.0, 0.5, 0.25)
_MAX_DEFAULT_RUNNERS = 4
_TRIAL_GPU_SHARE = 0.25


class UnmetError(InputError):
    """The cluster can never meet a request."""


@dataclass(frozen=True)
class Allotment:
    """What one run reserves."""

    driver: Bundle
    runner: Bundle
    learner: Bundle
    runners: int
    learners: int

    def bundles(self) -> list[Bundle]:
        """Return the bundles in RLlib's order. With no learner actor, the driver is the learner."""
        actors = [self.runner] * self.runners + [self.learner] * self.learners
        bundles = [self.driver if self.learners else self.learner, *actors]
        return [{name: amount for name, amount in b.items() if amount} for b in bundles]

    def __str__(self) -> str:
        needs = ", ".join(f"{n:g} {name}" for name, n in _total(self.bundles()).items())
        return f"{needs} ({self.runners} runners, {self.learners} learners)"


def allot(asked: Resources, nodes: list[Bundle] | None, *, trial: bool) -> Allotment:
    """Return the largest share of CPUs that fits.

    Args:
        asked: The spec's section.
        nodes: Each node's resources, those that an autoscaler may add included. None skips the fit.
        trial: Whether Tune runs it. A trial reserves its driver, and by default starts no actor.
    """
    total = _total(nodes or [])
    gpus = asked.gpus_per_learner
    if gpus is None:
        gpus = (_TRIAL_GPU_SHARE if trial else 1.0) if total.get("GPU") else 0.0
    runners, learners = asked.runners, asked.learners
    if runners is None:
        spare = 0 if trial else min(int(total.get("CPU", 0)) - 2, _MAX_DEFAULT_RUNNERS)
        runners = max(spare if spare > 1 else 0, int(bool(asked.custom_per_runner)))
    if learners is None:
        learners = int(not trial and bool(gpus or asked.custom_per_learner))
    if learners > 1 and asked.gpus_per_learner is None and gpus:
        gpus = 1.0  # Ranks cannot share a GPU.
    for share in _CPU_SHARES:
        runner_cpus = _given(asked.cpus_per_runner, share)
        learner_cpus = _given(asked.cpus_per_learner, share * asked.learner_threads)
        allotment = Allotment(
            driver={"CPU": share},
            runner={"CPU": runner_cpus, **asked.custom_per_runner},
            learner={"CPU": learner_cpus, "GPU": gpus, **asked.custom_per_learner},
            runners=runners,
            learners=learners,
        )
        reserved = allotment.bundles()[0 if trial else 1 :]
        if nodes is None or asked.wait_for_nodes or _fits(reserved, nodes):
            return allotment
    raise UnmetError(_shortage(reserved, nodes or []))


def _given(amount: float | None, default: float) -> float:
    amount = default if amount is None else amount
    return float(int(amount)) if amount > 1 else amount  # Ray takes no fraction above one.


def _total(bundles: list[Bundle]) -> Bundle:
    total: Counter[str] = Counter()
    for bundle in bundles:
        total.update(bundle)
    return dict(total)


def _fits(bundles: list[Bundle], nodes: list[Bundle]) -> bool:
    """Place the choosiest bundles first, each on the first node with room."""
    free = [dict(node) for node in nodes]
    for bundle in sorted(bundles, key=lambda b: (len(b), b.get("CPU", 0)), reverse=True):
        node = next((n for n in free if all(n.get(k, 0) >= v for k, v in bundle.items())), None)
        if node is None:
            return False
        for name, amount in bundle.items():
            node[name] -= amount
    return True


def _shortage(bundles: list[Bundle], nodes: list[Bundle]) -> str:
    have = _total(nodes)
    remedies = {
        "CPU": "Lower resources.runners, learners, cpus_per_runner or cpus_per_learner",
        "GPU": "Lower resources.gpus_per_learner or resources.learners",
    }
    later = "; or set resources.wait_for_nodes=true if more nodes will join."
    for name, amount in _total(bundles).items():
        if amount > have.get(name, 0):
            remedy = remedies.get(name, "Change resources.custom_per_learner or custom_per_runner")
            numbers = f"{amount:g} {name}, and the cluster has {have.get(name, 0):g}"
            return f"The run needs at least {numbers}. {remedy}{later}"
    largest = max(bundles, key=lambda bundle: sum(bundle.values()))
    cpus = max(node.get("CPU", 0) for node in nodes)
    return (
        f"The cluster's resources are split too finely: an actor needs {largest} on one node, and "
        f"the largest has {cpus:g} CPU. {remedies['CPU']}{later}"
    )
