"""GPUs that are missing, broken or shared, with stand-ins for the hardware."""

import dataclasses
import shutil
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from blockrl import InputError
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.rllib.gpus import require_gpus
from blockrl.algorithms.core.updates import devices
from blockrl.algorithms.pasf import PASFConfig
from tests.clusters import Cluster
from tests.platform import saboteur
from tests.runs import small_spec, summary, words

without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs torch to find no GPU")


@pytest.fixture
def own_settings(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="module")
def advertised():
    """A cluster that offers a GPU, and whose torch has none."""
    with Cluster() as cluster:
        cluster.start_head(gpus=1)
        yield {**cluster.env, "RAY_ADDRESS": cluster.address}


def test_a_learner_on_cuda_repeats_itself_and_compiles_nothing(own_settings, monkeypatch):
    disabled = []
    triton = SimpleNamespace(disable=lambda: disabled.append("triton"))
    native = SimpleNamespace(available_dsls=["triton"], triton=triton)
    monkeypatch.setitem(sys.modules, "torch.backends.python_native", native)
    run = PlainRun(small_spec("tasid-em").problem)
    method = dataclasses.replace(run.method, trainer=lambda *_: run.trainer)
    monkeypatch.setattr("blockrl.algorithms.core.method.seeded", lambda *_: nullcontext())

    method.new_trainer(run.trainer.settings, None, 0, torch.device("cuda"))

    assert torch.are_deterministic_algorithms_enabled()
    assert disabled == ["triton"]


def test_a_gpu_that_only_multiplies_is_not_called_good(own_settings, monkeypatch):
    def no_kernel(*_):
        raise RuntimeError("Failed to find C compiler.\nAnd a second line.")

    ones = torch.ones
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *shape, device, **more: ones(*shape, **more))
    monkeypatch.setattr(torch, "bmm", no_kernel)

    assert devices.gpu_fault().endswith("fails on it: Failed to find C compiler.")


@without_cuda
def test_a_run_says_why_it_leaves_a_gpu_unused(tmp_path):
    shutil.copy(shutil.which("true"), tmp_path / "nvidia-smi")
    command = ["train", *words("tasid", {"resources.gpus_per_learner": "null"}), "--out", "run"]

    with Cluster() as private:
        env = {**private.env, "PATH": f"{tmp_path}:{private.env['PATH']}"}
        result = saboteur.run(env, tmp_path / "log", command)

    assert result.status == 0, result.output
    assert "learners use the CPU" in result.output and "CUDA 12.6" in result.output
    assert summary(tmp_path / "run")["resources"]["learner"]["GPU"] == 0


@without_cuda
@pytest.mark.parametrize("learners", [0, 1])
def test_a_gpu_that_torch_cannot_use_is_refused_with_the_cause(advertised, learners, tmp_path):
    asked = {"resources.gpus_per_learner": 1, "resources.learners": learners}

    result = saboteur.run(advertised, tmp_path / "log", ["train", *words("tasid", asked)])

    assert result.status == 2 and "Traceback" not in result.output, result.output
    assert "The learner cannot use the GPU of 127.0.0.1" in result.output


def test_rllibs_own_config_cannot_put_two_ranks_on_a_gpu():
    with pytest.raises(InputError, match="NCCL takes one rank a GPU"):
        require_gpus(PASFConfig().learners(num_learners=2, num_gpus_per_learner=0.5))
