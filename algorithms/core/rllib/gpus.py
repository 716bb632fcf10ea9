"""Refuse GPUs that learners cannot train on, before RLlib fails on them in its own words."""

import ray
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from blockrl.algorithms.core.settings import SHARED_GPU
from blockrl.algorithms.core.updates.devices import GPU_REMEDY, gpu_fault
from blockrl.envs.common.errors import InputError


def require_gpus(config: AlgorithmConfig) -> None:
    """Raise `InputError` unless the learners' GPUs work. This waits until they are free."""
    learners, share = config.num_learners, config.num_gpus_per_learner
    if not share:
        return
    if learners > 1 and share < 1:
        raise InputError(SHARED_GPU.format(learners, share))
    if learners:
        custom = config.custom_resources_per_learner
        probe = ray.remote(num_cpus=0, num_gpus=share, resources=custom)(_probe)
        answers = ray.get([probe.remote(0) for _ in range(learners)])
    else:
        answers = [_probe(config.local_gpu_idx)]
    for node, fault in answers:
        if fault:
            raise InputError(f"The learner cannot use the GPU of {node}: {fault} {GPU_REMEDY}")


def _probe(index: int) -> tuple[str, str | None]:
    return ray.util.get_node_ip_address(), gpu_fault(index)
