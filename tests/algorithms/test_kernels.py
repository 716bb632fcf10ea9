"""The C kernels beside torch, and how they are built. The VAE's are in `test_vae_gradients.py`."""

import copy
from itertools import pairwise

import pytest
import torch

from blockrl import InputError
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.kernels import library
from blockrl.algorithms.kernels.perceptron import SparsePasses, matrix
from blockrl.algorithms.kernels.updates import adam_steps
from tests.runs import small_spec

CPU = torch.device("cpu")


@pytest.fixture
def unbuilt(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    library._library.cache_clear()
    yield tmp_path / "blockrl"
    library._library.cache_clear()


def layers(sizes, make=torch.randn):
    pairs = pairwise(sizes)
    return [(make(2, after, before) / before**0.5, make(2, 1, after)) for before, after in pairs]


@pytest.mark.parametrize(
    ("sizes", "rows"),
    [
        ((20, 400, 300, 1), 270),
        ((3, 1, 6), 2),
        ((5, 9, 33, 70, 1), 6),
        ((70, 64, 129, 17, 40), 130),
    ],
)
def test_sparse_passes_are_autograds(sizes, rows):
    torch.manual_seed(0)
    weights, found, half = layers(sizes), layers(sizes, torch.zeros), rows // 2
    inputs = matrix(rows, sizes[0])
    passes = SparsePasses(weights, inputs, found, slice(1, 3))

    for _ in range(2):
        inputs.normal_()
        passes.slopes.normal_()[0, ::3] = 0
        weights[0][0].mul_(-0.8)
        library.run([*passes.forward, *passes.backward])

    outputs = first = inputs.repeat(2, 1, 1).requires_grad_()
    for index, (weight, bias) in enumerate(weights):
        outputs = outputs.relu() if index else outputs
        outputs = outputs @ weight.requires_grad_().mT + bias.requires_grad_()
    weighted = outputs * passes.slopes
    (ends,) = torch.autograd.grad(weighted.sum(), first, retain_graph=True)
    grads = torch.autograd.grad(weighted[:, half:].sum(), sum(weights, ()))
    torch.testing.assert_close(
        (passes.outputs, passes.ends, sum(found, ())),
        (outputs, ends[:, :half, 1:3], grads),
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_nan_is_not_taken_for_an_inactive_unit():
    weights = layers((4, 8, 8, 1))
    weights[0][0][0, 3, 0] = torch.nan
    passes = SparsePasses(weights, matrix(2, 4).fill_(1))

    library.run(passes.forward)

    assert passes.outputs[0].isnan().all() and passes.outputs[1].isfinite().all()


def test_adam_takes_turns_with_torchs_on_one_state():
    torch.manual_seed(0)
    ours = torch.nn.Linear(7, 5)
    theirs = copy.deepcopy(ours)
    mixed, plain = (torch.optim.Adam(net.parameters(), 0.01, fused=True) for net in (ours, theirs))

    for turn, size in enumerate([1, 1e-2, 1e-8, 0, 10] * 4):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = other.grad = size * torch.randn_like(own)
        library.run([mixed.step] if turn % 3 == 2 else adam_steps(mixed))
        plain.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_an_epoch_of_pasf_learns_what_torch_alone_would(monkeypatch):
    def epoch():
        run = PlainRun(small_spec("pasf", {"algo.skew_from": 0, "algo.sac_updates": 1}).problem)
        losses = {name: value for name, value in run.step().items() if "loss/" in name}
        parts = run.trainer.controller.sac.target.state_dict(), run.trainer.representation
        return losses, dict(parts[0]), parts[1].latents, parts[1].log_densities

    found = epoch()
    monkeypatch.setenv(library.SWITCH, "0")
    wanted = epoch()

    torch.testing.assert_close(found[:2], wanted[:2], rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(found[2:], wanted[2:], rtol=1e-2, atol=1e-2)
    assert not torch.equal(found[2], wanted[2])


def test_they_are_compiled_once(unbuilt):
    assert library.serves(CPU)
    (built,) = unbuilt.iterdir()
    stamp = built.stat().st_mtime_ns
    library._library.cache_clear()

    assert library.serves(CPU) and built.stat().st_mtime_ns == stamp


def test_without_a_compiler_the_user_is_told_why_training_is_slow(unbuilt, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")

    with pytest.warns(UserWarning, match="Install gcc or clang.*no-such"):
        assert not library.serves(CPU)


def test_a_build_that_fails_is_refused_with_a_remedy_that_works(unbuilt, monkeypatch):
    monkeypatch.setenv("CC", "cc --no-such-flag")

    with pytest.raises(InputError, match=r"set BLOCKRL_KERNELS=0.*no-such-flag"):
        library.serves(CPU)
    monkeypatch.setenv("BLOCKRL_KERNELS", "0")
    assert not library.serves(CPU)
