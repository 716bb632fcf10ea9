"""Real Ray clusters for tests: on loopback, in scratch folders, and ended by process id."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
STARTUP = ROOT / "tests" / "startup"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "AWS_EC2_METADATA_DISABLED": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Ray reads these once a process, so one value must serve every cluster of a test run.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def end_tree(pid):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Cluster:
    """Without a node it is just `env`: a scratch home in which a private Ray stays on loopback."""

    def __init__(self, **env):
        self.home = Path(tempfile.mkdtemp(prefix="rl", dir="/tmp"))  # Socket paths must be short.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks which cloud it is.
        scratch = {"HOME": str(self.home), "RAY_TMPDIR": str(self.home)}
        modules = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(STARTUP)])}
        programs = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
        self.env = {**os.environ, **QUIET, **scratch, **modules, **programs, **env}
        self.env.pop("RAY_ADDRESS", None)
        self._nodes = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for node in self._nodes:
            end_tree(node.pid)
            node.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def start_head(self, ip="127.0.0.1", cpus=2, resources=None, gpus=0):
        port, dashboard = free_port(), free_port()
        self.address, self.dashboard = f"{ip}:{port}", f"http://127.0.0.1:{dashboard}"
        head = ["--head", f"--port={port}", f"--dashboard-port={dashboard}"]
        head.append(f"--ray-client-server-port={free_port()}")
        self.start_node(head, ip, cpus, resources, gpus=gpus)

    def start_worker(self, ip, cpus, resources=None, prefix=()):
        self.start_node([f"--address={self.address}"], ip, cpus, resources, prefix)

    def submit(self, *command, working_dir=ROOT):
        """Run a job to its end. Its log is in `stdout`."""
        options = [f"--address={self.dashboard}", "--working-dir", "."]
        return subprocess.run(
            [*RAY, "job", "submit", *options, "--", *map(str, command)],
            cwd=working_dir,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )

    def start_node(self, role, ip, cpus, resources, prefix=(), gpus=0):
        log = self.home / f"node-{len(self._nodes)}.log"
        options = {
            "node-ip-address": ip,
            "num-cpus": cpus,
            "num-gpus": gpus,
            "resources": json.dumps(resources or {}),
            "object-store-memory": 500_000_000,
            "dashboard-agent-listen-port": free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        with log.open("w") as output:
            node = subprocess.Popen(
                [*prefix, *RAY, "start", "--block", "--disable-usage-stats", *role, *flags],
                cwd=self.home,
                env={**self.env, "PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._nodes.append(node)
        wait_for(lambda: "--block" in log.read_text() or node.poll() is not None, "a Ray node")
        assert node.poll() is None, log.read_text()
