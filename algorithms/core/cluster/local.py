"""A private Ray: it stays on loopback, asks no cloud's metadata, and waits for a busy machine."""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from blockrl.algorithms.core.cluster import private
from blockrl.envs.common.errors import InputError

LOOPBACK = "127.0.0.1"
_PATIENCE_S = 600
_PORTS = (
    "gcs_server_port",
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)
_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's processes take loopback for their address.
    "RAY_worker_register_timeout_seconds": str(_PATIENCE_S),
}


@contextmanager
def starting_privately() -> Iterator[None]:
    """Make any Ray that the body starts a private one. Joining a cluster works as ever."""
    with private.nodes_extended_by(_PrivateNode):
        yield


def start_unless_running() -> None:
    """Call `ray.init()`, as Ray would at its first use, but start no Ray that others can reach."""
    import ray

    if not ray.is_initialized():
        with starting_privately():
            ray.init()


class _PrivateNode:
    """Overrides for Ray's `Node`, which `ray.init` has no arguments for.

    Ray gives its servers 15 to 30 seconds to report the ports that they chose. It does not wait for
    ports that it was given, so we reserve those and do the waiting.
    """

    def __init__(self, ray_params: Any, head: bool = False, **options: Any) -> None:
        self._reserved = ExitStack()
        self.all_processes: dict[str, Any] = {}
        start: Any = super().__init__
        if not head:
            start(ray_params, head=head, **options)
            return
        self._ports = {name: self._reserve_port() for name in _PORTS}
        ray_params.update(node_ip_address=LOOPBACK, no_monitor=True, **self._ports)
        try:
            with patch.dict(os.environ, _VARIABLES):
                start(ray_params, head=head, **options)
        except Exception as error:
            self.kill_all_processes(check_alive=False)
            raise InputError(f"Ray could not start on this machine: {_explained(error)}") from error

    def start_api_server(self, **_: Any) -> None:
        """Start none. Even with the dashboard off, it asks three clouds' metadata addresses."""

    def start_gcs_server(self) -> None:
        """Start Ray's control store, and wait for it."""
        super().start_gcs_server()  # type: ignore[misc]
        self._wait_for("gcs_server", "gcs_server_port")

    def start_ray_processes(self) -> None:
        """Start the raylet, and wait for its agents."""
        private.report_agents_port(self, self._ports["dashboard_agent_listen_port"])
        super().start_ray_processes()  # type: ignore[misc]
        self._wait_for("raylet", "metrics_agent_port")
        self._wait_for("raylet", "runtime_env_agent_port")

    def kill_all_processes(self, *arguments: Any, **options: Any) -> None:
        """End Ray's processes, and give up their ports."""
        with self._reserved:
            super().kill_all_processes(*arguments, **options)  # type: ignore[misc]

    def _reserve_port(self) -> int:
        """Return a port that a server can still bind by number, and that no one gets by chance."""
        holder = self._reserved.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        return int(holder.getsockname()[1])

    def _wait_for(self: Any, process: str, port: str) -> None:
        deadline, logs = time.monotonic() + _PATIENCE_S, Path(self.get_session_dir_path(), "logs")
        while not _accepts(self._ports[port]):
            if process in dict(self.dead_processes()):
                raise ChildProcessError(f"its {process} ended. {_last_errors(logs)}")
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"its {port.removesuffix('_port')} did not answer in {_PATIENCE_S} seconds. "
                    f"Run the command again when the machine is less busy. The logs are in {logs}."
                )
            time.sleep(0.05)


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _last_errors(logs: Path) -> str:
    """Return the last error that each of Ray's processes wrote, and what to do."""
    lines = [f"The logs are in {logs}. If a package is at fault, install blockrl again."]
    for file in sorted(logs.glob("*.err")):
        errors = re.findall(r"(?:\w+Error: |Check failed: ).*", file.read_text(errors="replace"))
        lines += [f"{file.name}: {error}" for error in errors[-1:]]
    return "\n".join(lines)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and not isinstance(error, ChildProcessError | TimeoutError):
        return f"{error}. Set RAY_TMPDIR to a short path that you can write to, such as /tmp."
    return str(error)
