"""The Ray that blockrl starts itself, as a user meets it: with none of the tests' own settings."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests.clusters import ROOT, STARTUP
from tests.runs import summary, words

ISOLATED = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
TRAIN = ["-m", "blockrl", "train", *words("tasid", {"stop.iterations": 1}), "--out", "run"]
WITH_A_RUNNER = [*TRAIN, "resources.runners=1"]
CONFIG = """
import ray
from blockrl.algorithms.tasid import TASID, TASIDConfig
config = TASIDConfig().environment("lock", env_config={"horizon": 4})
config.training(preset="smoke", stop={"iterations": 1})
"""
PROGRAMS = {
    "train": """
import ray, blockrl
resources = {"learners": 2, "runners": 0}
settings = {"preset": "smoke", "env.horizon": 4, "stop.iterations": 1, "resources": resources}
blockrl.train("tasid", "lock", settings, out="run")
""",
    "build_algo": f"{CONFIG}config.learners(num_learners=1).build_algo().train()",
    "Tuner": f"{CONFIG}assert not ray.tune.Tuner(TASID, param_space=config).fit().errors",
}


@pytest.fixture
def sealed(tmp_path):
    """Run Python on a machine with a LAN that leads nowhere. Say what it opened and called."""
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs iproute2, and the right to make namespaces")

    def run(*arguments, startup="", **variables):
        # Python runs this in each of Ray's processes too.
        (tmp_path / "sitecustomize.py").write_text(
            f"{(STARTUP / 'sitecustomize.py').read_text()}import sys, time\n{startup}"
        )
        with tempfile.TemporaryDirectory(prefix="rl", dir="/tmp") as home:
            env = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home, **variables}
            watch = [sys.executable, ROOT / "tests/platform/sealed.py", "found.json"]
            result = subprocess.run(
                [*ISOLATED, *watch, sys.executable, *arguments],
                env={**env, "PYTHONPATH": f"{ROOT}:{tmp_path}", "OMP_NUM_THREADS": "1"},
                capture_output=True,
                text=True,
                timeout=900,
            )
        result.found = json.loads((tmp_path / "found.json").read_text())
        return result

    return run


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_listens_on_loopback_alone_and_calls_no_other_host(name, sealed):
    result = sealed("-c", PROGRAMS[name])

    assert result.returncode == 0, result.stderr
    assert result.found == {"listens": True, "exposed": [], "called": []}


def test_a_run_with_no_actors_starts_no_ray(sealed, tmp_path):
    result = sealed(*TRAIN, "resources.runners=0")

    assert summary(tmp_path / "run")["status"] == "finished", result.stderr
    assert result.found == {"listens": False, "exposed": [], "called": []}


def test_the_watch_sees_a_server_on_the_lan_and_a_packet_to_it(sealed):
    program = """
import socket
server = socket.create_server(("", 0))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("192.0.2.1", 9))
socket.getaddrinfo("host.invalid.", 9)
"""
    found = sealed("-c", program).found

    assert found == {
        "listens": True,
        "exposed": ["0.0.0.0"],
        "called": ["192.0.2.1", "host.invalid"],
    }


@pytest.mark.exhaustive
def test_it_starts_though_its_agents_take_longer_than_ray_would_wait(sealed, tmp_path):
    slow = "if any('agent' in word for word in sys.orig_argv[:3]): time.sleep(35)"

    result = sealed(*WITH_A_RUNNER, startup=slow)

    assert result.returncode == 0, result.stderr
    assert summary(tmp_path / "run")["status"] == "finished"
    assert result.found == {"listens": True, "exposed": [], "called": []}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"RAY_TMPDIR": "/proc/none"}, "Set RAY_TMPDIR to a short path"),
        ({"startup": "sys.modules['aiohttp.web'] = None"}, "aiohttp.web"),
    ],
)
def test_if_it_cannot_start_the_run_is_refused_with_the_cause(fault, words, sealed, tmp_path):
    result = sealed(*WITH_A_RUNNER, **fault)

    assert result.returncode == 2, result.stderr
    assert "Ray could not start" in result.stderr and words in result.stderr
    assert "Traceback" not in result.stderr and "resume" not in result.stderr
    assert not (tmp_path / "run" / "spec.yaml").exists()
