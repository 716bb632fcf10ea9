"""Fit a spec's `resources` to a cluster, or say why they never can. Imports no Ray."""

from collections import Counter
from dataclasses import dataclass

from blockrl.algorithms.core.settings import SHARED_GPU
from blockrl.envs.common.errors import InputError
from blockrl.platform.spec.sections import Resources

Bundle = dict[str, float]

_CPU_SHARES = (1.0, 0.5, 0.25)
_MAX_DEFAULT_RUNNERS = 4


class UnmetError(InputError):
    """The cluster can never meet a request."""


@dataclass(frozen=True)
class Allocation:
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

    def reserved(self, *, trial: bool) -> list[Bundle]:
        """Return the bundles that Ray must find room for. A run's driver is already running."""
        return [bundle for bundle in self.bundles()[0 if trial else 1 :] if bundle]

    def __str__(self) -> str:
        needs = ", ".join(f"{n:g} {name}" for name, n in total(self.bundles()).items())
        return f"{needs} ({self.runners} runners, {self.learners} learners)"


def allocate(
    asked: Resources, nodes: list[Bundle] | None, *, trial: bool, gpu: float = 1.0
) -> Allocation:
    """Return the largest share of CPUs that fits.

    Args:
        asked: The spec's section.
        nodes: Each node's resources, the driver's first. None skips the fit.
        trial: Whether Tune runs it. A trial reserves its driver, and by default starts no actor.
        gpu: The share of a GPU that a learner gets, if there is one and `asked` does not say.
    """
    own, cluster = (nodes or [{}])[0], total(nodes or [])
    in_driver = asked.learners == 0 and not trial
    gpus = asked.gpus_per_learner
    if gpus is None:
        offered = (own if in_driver else cluster).get("GPU")
        gpus = float(gpu) if offered else 0.0
    # A node that offers no CPU is a head that is meant to do no work.
    elsewhere = cluster.get("CPU") or asked.wait_for_nodes
    spared = bool(nodes and not trial and not own.get("CPU") and elsewhere)
    runners, learners = asked.runners, asked.learners
    if runners is None:
        spare = 0 if trial else min(int(cluster.get("CPU", 0)) - 2, _MAX_DEFAULT_RUNNERS)
        runners = max(spare if spare > 1 else 0, int(bool(asked.custom_per_runner or spared)))
    if learners is None:
        learners = int(not trial and bool(gpus or asked.custom_per_learner or spared))
    if learners > 1 and 0 < gpus < 1:
        if asked.gpus_per_learner is not None:
            raise UnmetError(f"resources.gpus_per_learner: {SHARED_GPU.format(learners, gpus)}")
        gpus = 1.0
    if nodes and in_driver and gpus > own.get("GPU", 0):
        raise UnmetError(
            "With resources.learners=0 the driver learns, and its node has no GPU. Set "
            "resources.learners=1 to learn on another node, or resources.gpus_per_learner=0."
        )
    for share in _CPU_SHARES:
        runner_cpus = _given(asked.cpus_per_runner, share)
        learner_cpus = _given(asked.cpus_per_learner, share * asked.learner_threads)
        allocation = Allocation(
            driver={"CPU": share},
            runner={"CPU": runner_cpus, **asked.custom_per_runner},
            learner={"CPU": learner_cpus, "GPU": gpus, **asked.custom_per_learner},
            runners=runners,
            learners=learners,
        )
        reserved = allocation.reserved(trial=trial)
        if nodes is None or asked.wait_for_nodes or fits(reserved, nodes):
            return allocation
    raise UnmetError(_shortage(reserved, nodes or []))


def _given(amount: float | None, default: float) -> float:
    amount = default if amount is None else amount
    return float(int(amount)) if amount > 1 else amount  # Ray takes no fraction above one.


def total(bundles: list[Bundle]) -> Bundle:
    """Return the sum of each resource."""
    sums: Counter[str] = Counter()
    for bundle in bundles:
        sums.update(bundle)
    return dict(sums)


def fits(bundles: list[Bundle], nodes: list[Bundle]) -> bool:
    """Return whether all find room, placing the choosiest first on the first node that has it."""
    free = [dict(node) for node in nodes]
    for bundle in sorted(bundles, key=lambda b: (len(b), b.get("CPU", 0)), reverse=True):
        node = next((n for n in free if all(n.get(k, 0) >= v for k, v in bundle.items())), None)
        if node is None:
            return False
        for name, amount in bundle.items():
            node[name] -= amount
    return True


def _shortage(bundles: list[Bundle], nodes: list[Bundle]) -> str:
    have = total(nodes)
    remedies = {
        "CPU": "Lower resources.runners, learners, cpus_per_runner or cpus_per_learner",
        "GPU": "Lower resources.gpus_per_learner or resources.learners",
    }
    later = "; or set resources.wait_for_nodes=true if more nodes will join."
    for name, amount in total(bundles).items():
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
