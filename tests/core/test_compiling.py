"""A compiled update does what the eager one does, or else it stays eager and says why."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.updates import compiler, updater
from blockrl.algorithms.core.updates.objective import POLICY
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.rollout.sampling import warm_up
from tests.algorithms.goal_toys import toy_run

LOSSES = {
    "pasf": {POLICY, "vae"},
    "skewfit-rad": {POLICY, "vae"},
    "dbc": {POLICY},
    "misa": {POLICY},
    "pasf-grounded": {POLICY, "teacher", "student", "uncertainty"},
    "ppo-rnd": {POLICY, "rnd"},
    "tasid": {POLICY, "clusters"},
}


def short_run(name, **settings):
    if name in ("ppo-rnd", "tasid"):
        small = {"minibatch": 4} if name == "ppo-rnd" else {"batch_size": 8}
        lock = {"name": "lock", "horizon": 4, "starts": 2}
        return PlainRun(resolve_problem({"name": name, **small, **settings}, lock, preset="smoke"))
    fields = toy_run(name).workers.settings.model_dump()
    counts = {key: 6 for key in fields if key.endswith(("_updates", "_batches"))}
    return toy_run(name, **counts | settings)


def weights(run):
    return run.workers.snapshot().weights


@pytest.mark.parametrize("name", LOSSES)
def test_compiled_updates_give_the_eager_ones_results(name, any_compiler):
    eager, compiled = (short_run(name, compile=on) for on in (False, True))

    rows = [run.step() for run in (eager, compiled)]

    outcomes = compiled.trainer.updater.compiled
    assert set(outcomes.values()) == {True} and outcomes.keys() >= LOSSES[name]
    assert not eager.trainer.updater.compiled
    for column in (column for column in rows[0] if column.startswith("loss/")):
        assert rows[1][column] == pytest.approx(rows[0][column], rel=0.02, abs=1e-4), column
    # Adam makes a whole step of a gradient that is only rounding, so a few weights may differ.
    gaps = [np.abs(weights(compiled)[key] - own).ravel() for key, own in weights(eager).items()]
    assert np.quantile(np.concatenate(gaps), 0.5) < 1e-4


@pytest.mark.parametrize("name", ["pasf", "ppo-rnd"])
def test_a_run_resumes_to_the_same_bits_across_the_point_where_it_compiles(
    name, any_compiler, monkeypatch
):
    monkeypatch.setattr(updater, "WORTH_COMPILING", 12 if name == "pasf" else 20)
    unbroken, resumed = short_run(name), short_run(name)
    unbroken.step()
    assert not unbroken.trainer.updater.compiled

    for _ in range(2):
        earlier, resumed = (
            resumed if resumed.workers.progress.iteration else unbroken,
            short_run(name),
        )
        resumed.restore(earlier)
        for run in (unbroken, resumed):
            run.step()

    assert resumed.trainer.updater.compiled[POLICY] is True
    np.testing.assert_equal(weights(resumed), weights(unbroken))


def test_other_rates_and_a_fuller_buffer_need_no_other_code(any_compiler, monkeypatch):
    bodies, compiled = set(), compiler.compiled
    monkeypatch.setattr(compiler, "compiled", lambda body: bodies.add(repr(body)) or compiled(body))

    for settings in ({}, {"lr": 0.02, "sac_lr": 0.01, "gamma": 0.5, "alpha_mmd": 7, "tau": 0.3}):
        run = short_run("pasf", compile=True, aligned_epochs=0, **settings)
        run.step(), run.step()

    assert len(bodies) == 2


def pulled(compile, make_loss):
    """Return a weight after ten steps on a plug-in's loss, and how that was run."""
    trainer, weight = toy_run("pasf", compile=compile).trainer, torch.nn.Parameter(torch.ones(3))
    trainer.noise.manual_seed(0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        term = make_loss(trainer, weight)
        trainer.fit(trainer.adam(([weight], 0.1)), lambda: (term(), {}), 10)
    return weight.detach(), trainer.updater.compiled.get("plugin")


def delayed(trainer, weight):
    calls = 0

    def loss():
        nonlocal calls
        calls += 1
        return weight.sum() * (-5 if calls % 5 == 0 else 1)

    return loss


def growing(trainer, weight):
    calls = count()
    return lambda: (weight - next(calls)).square().sum()


def with_noise(trainer, weight):
    return lambda: (weight * (torch.randn_like(weight) + torch.tensor([1.0, 2, 3]))).square().sum()


@pytest.mark.parametrize(
    ("make_loss", "outcome"),
    [
        (with_noise, True),
        (lambda t, w: lambda: (w * torch.rand(3, generator=t.noise)).sum(), True),
        (delayed, "its Python changes"),
        (growing, "its Python changes"),
        (lambda t, w: lambda: (w * torch.tensor(t.rng.normal(size=3))).sum(), "its Python changes"),
        (lambda t, w: lambda: w.sum() * (1 if w.sum() > 1 else -1), "reads a tensor's values"),
        (lambda t, w: lambda: w[w > 0.5].sum() + w[0] ** 2, "reads a tensor's values"),
        (lambda t, w: lambda: (w * torch.bernoulli(w.sigmoid())).sum(), "depends on the weights"),
    ],
)
def test_a_plugins_loss_is_compiled_only_if_a_replay_repeats_it(make_loss, outcome, any_compiler):
    (expected, _), (found, how) = (pulled(on, make_loss) for on in (False, True))

    torch.testing.assert_close(found, expected)
    assert how is True if outcome is True else outcome in how


def test_without_a_compiler_it_runs_eagerly_and_says_so(monkeypatch):
    monkeypatch.delenv("TORCH_COMPILE_DISABLE")
    monkeypatch.setenv("CXX", "no-such-compiler")
    eager, wanted = (short_run("pasf", compile=on) for on in (False, True))

    for run in (eager, wanted):
        run.step()

    np.testing.assert_equal(weights(wanted), weights(eager))
    assert "no C++ compiler" in wanted.trainer.arithmetic().compiled["vae"]


def test_a_short_run_calls_no_compiler(monkeypatch):
    monkeypatch.delenv("TORCH_COMPILE_DISABLE")
    monkeypatch.setattr(compiler, "compiled", lambda body: pytest.fail("It was called."))
    run = toy_run("pasf")
    warm_up(run.workers)

    run.workers.learn(SACController.fit_sac, 50)

    assert run.trainer.updates == 50 and not run.trainer.updater.compiled


@pytest.mark.exhaustive
def test_a_body_that_the_compiler_refuses_runs_eagerly(monkeypatch, tmp_path):
    def broken(body):
        return compiled(replace(body, ops=(replace(body.ops[0], function="aten.nothing"),)))

    compiled = compiler.compiled
    monkeypatch.delenv("TORCH_COMPILE_DISABLE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "compiled", broken)

    (expected, _), (found, how) = (pulled(on, with_noise) for on in (False, True))

    assert torch.equal(found, expected) and "torch's compiler failed with AttributeError" in how
