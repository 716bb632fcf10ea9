"""Fit requests to the cluster that is connected, and have it grow first if it can."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from blockrl.platform.cluster import autoscaler, connection
from blockrl.platform.cluster.allocation import (
    Allocation,
    Bundle,
    UnmetError,
    allocate,
    fits,
    total,
)
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.spec.sections import Resources


def had_gpu(summary: Mapping[str, Any] | None) -> bool | None:
    """Return whether a run has learned on a GPU, or None if it has yet to start."""
    earlier = (summary or {}).get("resources")
    return bool(earlier["learner"].get("GPU")) if earlier else None


def allocation_without_ray(
    spec: Spec, summary: Mapping[str, Any] | None = None
) -> Allocation | None:
    """Return what a run gets, if that is this process alone. It then needs no Ray."""
    import torch

    wants_gpu = spec.problem.algo.gains_from_gpu or had_gpu(summary)
    if connection.joins_a_cluster() or (wants_gpu and torch.cuda.is_available()):
        return None
    try:
        found = allocate(spec.resources, [{"CPU": os.cpu_count() or 1}], trial=False)
    except UnmetError:
        return None
    return None if found.runners or found.learners or found.learner["GPU"] else found


class Allocator:
    """Allocates resources to a run, or to each trial of a sweep.

    Args:
        say: Tells the user.
        trial: As for `allocate`.
        refit: Fit a request that suited another cluster afresh, rather than refuse it.
    """

    def __init__(self, say: Callable[[str], None], *, trial: bool, refit: bool) -> None:
        self.autoscales = autoscaler.is_present()
        self._say = say
        self._trial = trial
        self._refit = refit
        self._requested: list[list[Bundle]] = []
        self._fit = cache(self._fit_anew)

    def allocate(
        self, spec: Spec, summary: Mapping[str, Any] | None = None, gpu: float | None = None
    ) -> Allocation:
        """Return what a spec gets. A run that has started keeps to its kind of device.

        Args:
            spec: The run's.
            summary: Likewise.
            gpu: Its share of one, unless it asks. Left out: a whole one, if it gains from any.
        """
        asked, had = spec.resources, had_gpu(summary)
        if asked.gpus_per_learner is None and had is False:
            asked = asked.model_copy(update={"gpus_per_learner": 0.0})
        gpu = float(had or spec.problem.algo.gains_from_gpu) if gpu is None else gpu
        return self._fit(asked.model_dump_json(), gpu)

    def _fit_anew(self, resources: str, gpu: float) -> Allocation:
        asked = Resources.model_validate_json(resources)
        try:
            return self._allot(asked, gpu)
        except UnmetError:
            if not self._refit:
                raise
        # The number of ranks and of threads changes rounding, and so would a GPU.
        ranks = asked.learners if (asked.learners or 0) > 1 else None
        runners = 0 if asked.runners == 0 else None  # There may be only one robot.
        fresh = Resources(
            runners=runners,
            learners=ranks,
            learner_threads=asked.learner_threads,
            gpus_per_learner=0 if asked.gpus_per_learner == 0 else None,
        )
        allocation = self._allot(fresh, gpu)
        self._say(f"The stored resources do not fit this cluster. Using {allocation}.")
        return allocation

    def _allot(self, asked: Resources, gpu: float) -> Allocation:
        def fitted(resources: Resources) -> Allocation:
            return allocate(resources, connection.nodes(), trial=self._trial, gpu=gpu)

        if self.autoscales:
            in_driver = asked.learners == 0 and not self._trial
            if gpu and asked.gpus_per_learner is None and not in_driver:
                self._grow([{"GPU": 1.0}])
            wanted = fitted(asked.model_copy(update={"wait_for_nodes": True}))
            self._grow(bundles := wanted.reserved(trial=self._trial))
            # The second autoscaler starts nothing for a group that it cannot place whole. With
            # the node that can be had, a smaller run fits, or else the refusal names what lacks.
            self._grow([{"CPU": max((bundle.get("CPU", 0) for bundle in bundles), default=0)}])
        return fitted(asked)

    def _grow(self, bundles: list[Bundle]) -> None:
        if bundles in self._requested or fits(bundles, connection.nodes()):
            return
        self._requested.append(bundles)
        needs = ", ".join(f"{amount:g} {name}" for name, amount in total(bundles).items())
        self._say(f"Asking the autoscaler for {needs}.")
        with connection.explaining_waits(lambda: self._say(f"Waiting for nodes with {needs}.")):
            autoscaler.request(bundles)
