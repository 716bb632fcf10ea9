"""Users' methods, encoders and tasks."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ray.cloudpickle
import torch

import blockrl
from blockrl import plugin
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.platform.checks.conformance import DOT_POSITIONS
from blockrl.platform.runs.folder import RunFolder
from tests.clusters import ROOT
from tests.runs import METHODS, small, summary, weights

QUICK = [f"{key}={value}" for key, value in small("pasf")[1].items() if key != "stop.iterations"]
ENCODER = """
import torch
from blockrl.plugin import Encoder

class Flat(Encoder):
    def __init__(self, layout, latent_size):
        super().__init__()
        self.layer = torch.nn.Linear(3 * layout.size**2, latent_size)

    def forward(self, frames):
        return self.layer(frames.flatten(1) / 255 - 0.5)
"""


@pytest.fixture(autouse=True)
def forget(monkeypatch, tmp_path):
    """Give a function that makes this process as if it had imported nothing from `tmp_path`."""
    path = list(sys.path)
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")

    def forget():
        sys.path[:] = path
        sys.path_importer_cache.clear()
        for name, module in list(sys.modules.items()):
            if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
                del sys.modules[name]

    yield forget
    forget()


def discrete_spec(folder):
    folder.mkdir()
    shutil.copy(ROOT / "tests/platform/replayer.py", folder)
    spec = "algo: {name: 'replayer:METHOD'}\nenv: {name: lock, horizon: 3}\npreset: smoke\n"
    (folder / "spec.yaml").write_text(spec)
    return folder / "spec.yaml"


@pytest.mark.parametrize("name", [*METHODS, "tests.platform.replayer:METHOD"])
def test_a_method_conforms(name):
    usual = small(name)[0] if name in METHODS else "lock"
    env = {"reach": plugin.DOTS, "lock": plugin.LOCK}.get(usual, DOT_POSITIONS)
    quiet = {"diagnostics_every": 0} if usual == "reach" else {}

    assert plugin.check_method({"name": name} | quiet, env) is None


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("self.rounds", "self._rounds", "A resumed run leaves"),
        ("rng.gumbel", "__import__('numpy').random.gumbel", "One seed gives two"),
        ("parameters(), 0.1", "parameters(), 0", "leaves the policy as it was"),
    ],
)
def test_the_conformance_test_finds_a_fault(old, new, fault):
    source = (ROOT / "tests/platform/replayer.py").read_text()
    Path("faulty.py").write_text(source.replace(old, new))

    with pytest.raises(AssertionError, match=fault):
        plugin.check_method({"name": "faulty:METHOD"}, plugin.LOCK)


@pytest.mark.parametrize(
    ("example", "term"),
    [
        pytest.param("own_loss", "smoothness", marks=pytest.mark.exhaustive),  # As in a tutorial.
        ("own_method", "cloning"),
    ],
)
def test_an_example_gets_every_command_outside_the_checkout(
    example, term, cli, ray_cluster, tmp_path, forget, monkeypatch
):
    spec = shutil.copytree(ROOT / "examples" / example, tmp_path / "mine") / "spec.yaml"
    remote = ["resources.runners=1", "resources.learners=1"]

    assert cli("train", spec, *QUICK, "--out", "whole").status == 0
    assert cli("train", spec, *QUICK, *remote, "stop.iterations=1", "--out", "run").status == 0
    for command in (
        ["resume", "run", "stop.iterations=3", "resources.runners=0", "resources.learners=0"],
        ["evaluate", "run"],
        ["report", "run"],
        ["export", "run", "--onnx", "policy.onnx"],
    ):
        forget()
        result = cli(*command)
        assert result.status == 0, result.err

    run = RunFolder(tmp_path / "run")
    assert weights(run.path) == weights(tmp_path / "whole")
    assert run.read_progress()[f"loss/{term}"].gt(0).all()
    algo = {**run.read_spec().problem.algo.model_dump(include={"name"}), "diagnostics_every": 0}
    assert algo["name"] in Path("report.html").read_text(encoding="utf-8")
    monkeypatch.chdir(spec.parent)
    assert "algo.diagnostics_every" in cli("list", algo["name"]).out
    plugin.check_method(algo, plugin.DOTS)


def test_a_further_loss_term_changes_the_weights_unless_it_weighs_nothing():
    shutil.copy(ROOT / "examples/own_loss/smooth_pasf.py", ".")

    def trained(**algo):
        run = PlainRun(resolve_problem(algo, plugin.DOTS, preset="smoke"))
        run.step()
        return run.workers.snapshot().weights["encoder.head.weight"]

    plain, name = trained(name="pasf"), "smooth_pasf:METHOD"
    assert np.array_equal(trained(name=name, smoothness=0), plain)
    assert not np.array_equal(trained(name=name, smoothness=100), plain)


def test_a_discrete_plugin_is_swept_and_checked(cli, ray_cluster, tmp_path):
    spec = discrete_spec(tmp_path / "mine")

    swept = cli("sweep", spec, "algo.episodes=[16,32]", "--out", "sweep")
    checked = cli("check", spec)

    assert swept.status == 0, swept.err
    assert [summary(run)["episodes"] for run in sorted(tmp_path.glob("sweep/?_*"))] == [48, 96]
    assert checked.status == 0 and "has no estimate" in checked.out


def test_a_folder_imports_only_what_its_reader_has_asked_for(cli, ray_cluster, tmp_path, forget):
    assert cli("train", discrete_spec(tmp_path / "mine"), "--out", "run").status == 0
    forget()
    with pytest.raises(blockrl.InputError, match=r"replayer:METHOD is a plug-in.*import it first"):
        blockrl.load_policy("run")

    shutil.rmtree(tmp_path / "home")  # Now it is a stranger's run.
    for folder in (tmp_path, tmp_path / "run", tmp_path / "mine"):
        (folder / "replayer.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for command in (["evaluate"], ["resume"], ["export", "--onnx", "policy.onnx"]):
        result = cli(*command, "run")
        assert result.status == 2 and "--plugin" in result.err
    assert cli("report", "run").status == 0
    assert not (tmp_path / "ran").exists()

    moved = discrete_spec(tmp_path / "moved").with_name("replayer.py")
    assert cli("evaluate", "run", "--plugin", moved).status == 0
    assert "imported another replayer" in cli("evaluate", "run").err
    assert cli("resume", "run", "stop.iterations=4", "--plugin", moved).status == 0
    assert not (tmp_path / "ran").exists()
    assert blockrl.load_policy("run").act(np.zeros(8, np.float32)) in range(10)
    forget()
    assert cli("evaluate", "run").status == 0


def test_a_stored_policy_cannot_name_a_function_as_its_encoder(cli, ray_cluster, forget):
    Path("flat.py").write_text(ENCODER)
    assert (
        cli("train", "pasf", "reach", *QUICK, "algo.encoder=flat:Flat", "--out", "run").status == 0
    )
    assert type(blockrl.load_policy("run").encoder).__name__ == "Flat"
    forget()
    file = Path("run/policy/policy.json")
    stored = file.read_text()

    for name, cause in (("flat:Flat", "is a plug-in"), ("os:system", "extends Encoder")):
        file.write_text(stored.replace("flat:Flat", name))
        with pytest.raises(blockrl.InputError, match=cause):
            blockrl.load_policy("run")
    assert "flat" not in sys.modules


@pytest.mark.parametrize("name", ["pasf", "skewfit-rad", "misa", "dbc"])
@pytest.mark.parametrize("encoder", ["flat:Flat", "keypoints"])
def test_a_method_trains_any_encoder(name, encoder):
    Path("flat.py").write_text(ENCODER)
    run = PlainRun(resolve_problem({"name": name, "encoder": encoder}, plugin.DOTS, preset="smoke"))
    before = torch.nn.utils.parameters_to_vector(run.trainer.policy.encoder.parameters())

    run.step()

    after = torch.nn.utils.parameters_to_vector(run.trainer.policy.encoder.parameters())
    assert run.trainer.policy.description["encoder"] == encoder
    assert not torch.equal(before, after)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("METHOD = ", "METHODS = ", "defines no 'METHOD'.*METHODS"),
        ("METHOD = ", "METHOD = 3\n", "is a int, and no Method"),
        ("def forward", "def other", "Linear must define forward"),
        ("Linear, training_step,", "Linear,", r"broken.py:\d+.*missing .*'training_step'"),
        ("(Settings, Imitator", "(dict, Imitator", "`settings` must be a class that extends"),
        ("import torch", "import tourch", r"broken.py:3.*No module named 'tourch'"),
        ("import torch", "import torch(", "SyntaxError"),
    ],
)
def test_a_broken_plugin_is_refused_with_the_missing_piece(cli, old, new, cause):
    Path("broken.py").write_text(
        (ROOT / "tests/platform/replayer.py").read_text().replace(old, new)
    )

    result = cli("train", "broken:METHOD", "lock")

    assert result.status == 2 and re.search(cause, result.err), result.err


def test_an_installed_package_offers_methods_encoders_and_tasks(cli, ray_cluster, tmp_path):
    (info := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[blockrl.methods]\ngcbc = gcbc:METHOD\nbroken = absent:METHOD\n"
        "[blockrl.encoders]\nflat = flat:Flat\n[blockrl.tasks]\ndots = flat:TASK\n"
    )
    shutil.copy(ROOT / "examples/own_method/gcbc.py", info.parent)
    (info.parent / "flat.py").write_text(f"{ENCODER}\nTASK = {plugin.DOTS!r}\n")
    sys.path.insert(0, str(info.parent))
    words = ["preset=smoke", "algo.encoder=flat", "env.domains.test=[{wall: 30}]"]

    result = cli("train", "gcbc", "dots", *words, "resources.runners=0", "--out", "run")

    assert result.status == 0, result.err
    assert list(summary(tmp_path / "run")["score"]["domains"]) == [
        "train/0",
        "train/1",
        "train/2",
        "test/0",
    ]
    assert all(f"Plug-in: {name}" in cli("list").out for name in ("gcbc:METHOD", "flat:TASK"))
    assert "No module named 'absent'" in cli("train", "broken", "dots").err
    program = "import blockrl; print(type(blockrl.load_policy('run').encoder).__name__)"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(info.parent), str(ROOT)])}
    assert subprocess.check_output([sys.executable, "-c", program], env=env).split() == [b"Flat"]


def test_a_plugin_is_an_rllib_algorithm(ray_cluster, tmp_path):
    shutil.copy(ROOT / "tests/platform/replayer.py", ".")
    config = plugin.rllib_config("replayer:METHOD").environment("lock").training(episodes=16)

    algorithm = ray.cloudpickle.loads(ray.cloudpickle.dumps(config)).build_algo()

    assert algorithm.train()["episodes"] == 16


def test_pickles_of_format_1_find_the_rllib_classes():
    program = "import pickle; print(pickle.loads(b'cblockrl.algorithms.ppo.algorithm\\nPPO\\n.'))"

    found = subprocess.check_output([sys.executable, "-c", program], text=True)

    assert found.strip() == "<class 'blockrl.algorithms.ppo.PPO'>"
    config = type(plugin.rllib_config("pasf"))
    assert pickle.loads(pickle.dumps(config)) is config


def test_the_reference_page_covers_every_public_name():
    page = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")

    assert [name for name in plugin.__all__ if not re.search(rf"`{name}\b", page)] == []
