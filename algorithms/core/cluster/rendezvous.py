"""How learner actors find each other. Torch's own rendezvous listens on every interface."""

import ipaddress
import os
import socket
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend, BackendConfig

_served: list[dist.TCPStore] = []
"""Keeps the first learner's store open for as long as its process lives."""


class Rendezvous(BackendConfig):
    """Joins several learners in a process group. A single learner needs none."""

    @property
    def backend_cls(self) -> type[Backend]:
        """What Ray calls once the actors are up."""
        return _Backend


class _Backend(Backend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (ranks := len(worker_group)) == 1:
            return
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        host, port = worker_group.execute_single(0, _serve)
        joined = [
            worker_group.execute_single_async(rank, _join, host, port, backend, rank, ranks)
            for rank in range(ranks)
        ]
        ray.get(joined)


def _serve() -> tuple[str, int]:
    """Open the store on the address by which Ray knows this node, and on no other."""
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    _served.append(
        dist.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    )
    return host, port


def _join(host: str, port: int, backend: str, rank: int, ranks: int) -> None:
    if ipaddress.ip_address(socket.getaddrinfo(host, port)[0][4][0]).is_loopback:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group(backend, store=dist.TCPStore(host, port), rank=rank, world_size=ranks)
