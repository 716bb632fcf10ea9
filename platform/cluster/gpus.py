"""What GPUs there are, and the lease of one on the driver's own machine."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def unused_gpu() -> str | None:
    """Return a warning if this machine has an NVIDIA driver that torch cannot open."""
    import torch

    from blockrl.algorithms.core.updates.devices import GPU_REMEDY, gpu_fault

    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    present = shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
    if hidden or not present or torch.cuda.is_available():
        return None
    return (
        f"This machine has an NVIDIA driver, but learners use the CPU: {gpu_fault()} {GPU_REMEDY}"
    )


def smallest_card() -> int | None:
    """Return the memory of the smallest GPU of the cluster, or with none of this machine."""
    if not ((ray := sys.modules.get("ray")) and ray.is_initialized()):
        return min(_card_bytes(), default=None)
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    asking = [ray.remote(num_cpus=0, scheduling_strategy=at)(_card_bytes).remote() for at in places]
    return min((size for sizes in ray.get(asking) for size in sizes), default=None)


def _card_bytes() -> list[int]:
    """Ask the driver. To ask torch would take some of each card's memory."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    return [int(line) << 20 for line in lines if line.strip().isdecimal()]


class _Lease:
    def gpu(self) -> str:
        import ray

        return str(ray.get_gpu_ids()[0])


@contextmanager
def leased_gpu(share: float) -> Iterator[int]:
    """Keep others off a share of one of this node's GPUs, and give its index in this process.

    Ray reserves nothing for a driver, so an idle actor holds the share, once that is free.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not share or _job_holds_a_gpu():
        yield 0
        return
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    lease = ray.remote(num_cpus=0, num_gpus=share, scheduling_strategy=here)(_Lease).remote()
    try:
        gpu, visible = ray.get(lease.gpu.remote()), os.environ.get("CUDA_VISIBLE_DEVICES")
        yield visible.split(",").index(gpu) if visible else int(gpu)
    finally:
        ray.kill(lease)


def _job_holds_a_gpu() -> bool:
    """Whether this is the driver of `ray job submit --entrypoint-num-gpus`."""
    config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    if not (job := config.get("metadata", {}).get("job_submission_id")):
        return False
    from ray.job_submission import JobSubmissionClient

    return bool(JobSubmissionClient().get_job_info(job).entrypoint_num_gpus)
