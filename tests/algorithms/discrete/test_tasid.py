import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from onnxruntime import InferenceSession

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.policy import Snapshot
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.discrete.collector import follow
from blockrl.algorithms.tasid.collector import TASIDCollector
from blockrl.algorithms.tasid.policy import TASIDPolicy
from blockrl.algorithms.tasid.trainer import TASIDTrainer
from blockrl.envs.common.errors import InputError
from blockrl.platform.policies.export import export_onnx
from tests.algorithms.blindfold import Blindfold
from tests.envs.corridor import Corridor, corridor_section

EXAMPLE = Path(__file__).parents[3] / "examples" / "discrete_target"
TWO_STARTS = {"name": "lock", "horizon": 3, "starts": 2}


def problem(env, preset="cpu", stop=None, **algo):
    return resolve_problem({"name": "tasid", **algo}, env, preset=preset, stop=stop)


def finished(*arguments, **keywords):
    run = PlainRun(problem(*arguments, **keywords))
    return run, run.finish()


def loaded(run):
    snapshot = run.workers.snapshot()
    return TASIDPolicy.restore(
        Snapshot(json.loads(json.dumps(snapshot.description)), snapshot.weights)
    )


def assert_same_weights(first, second):
    np.testing.assert_equal(first.workers.snapshot().weights, second.workers.snapshot().weights)


def mean_return(policy, env, episodes):
    total = 0
    for seed in range(episodes):
        (observation, _), over, steps = env.reset(seed=seed), False, 0
        policy.reset()
        while not over and steps < policy.horizon:
            observation, reward, over, _, _ = env.step(policy.act(observation))
            total, steps = total + reward, steps + 1
    return total / episodes


@pytest.fixture(scope="module")
def lock_run():
    return finished({"name": "lock"})


def test_the_defaults_solve_the_lock(lock_run):
    run, score = lock_run

    assert score["ratio"] >= 0.95
    assert score["episodes_to_solve"] == run.workers.progress.episodes == 25_000
    assert run.workers.progress.iteration == run.workers.progress.planned_iterations == 10


def share_decoded(run):
    policy, task = loaded(run), problem({"name": "lock"}).env.build()
    episodes, right = task.start(1000, np.random.default_rng(0), policy.preprocessor), []

    def choose(scores, memory):
        right.append(memory["state"].numpy() == task.true_states(episodes))
        return scores.argmax(dim=1).numpy()

    list(follow(policy, episodes, choose))
    return np.all(right, axis=0).mean()


def test_decoded_states_are_the_true_ones(lock_run):
    # Rounding alone moves one seed's share by several points.
    others = [PlainRun(replace(problem({"name": "lock"}), seed=seed)) for seed in (1, 2)]
    for run in others:
        run.finish()

    assert np.mean([share_decoded(run) for run in (lock_run[0], *others)]) > 0.95


def test_the_loaded_policy_earns_its_score_in_gymnasium(lock_run):
    run, score = lock_run
    env = gymnasium.make("blockrl/CombinationLock-v0", instance=0)

    # Returns have a deviation of about 2.5, and playing blind earns 4.9.
    assert mean_return(loaded(run), env, 150) == pytest.approx(score["return"], abs=0.7)
    with pytest.raises(InputError, match=r"shape \(2, 16\)"):
        loaded(run).act(np.zeros((2, 16)))


@pytest.mark.exhaustive
def test_the_papers_settings_solve_the_lock():
    assert finished({"name": "lock"}, "paper")[1]["ratio"] >= 0.95


def test_the_papers_settings_learn_the_first_inverse_model():
    metrics = PlainRun(problem({"name": "lock"}, "paper", n_d=1000, epochs=20)).step()

    # One action of ten shows in x′, so the loss can fall from log 10 = 2.30 to about 2.07.
    assert 1.9 < metrics["loss/inverse"] < 2.2


def test_starts_that_share_a_cluster_are_reported():
    run = PlainRun(problem(TWO_STARTS, "smoke"))
    run.step()
    run.trainer.policy.clusters[-1].bias.data[0] = 1e6
    run.finish()

    assert "do not match the starts" in run.workers.progress.warnings[0]


def test_each_cluster_finds_its_start():
    run, score = finished({"name": "lock", "horizon": 3, "starts": 3}, n_d=1200)

    assert score["ratio"] >= 0.95
    assert run.workers.progress.episodes == 3 * (3 * 3 * 1200 + 3 * 200)
    assert not run.workers.progress.warnings


@pytest.mark.parametrize("env", [TWO_STARTS, {"name": "lava", "horizon": 4}])
def test_training_needs_nothing_but_observations_and_rewards(env):
    smoke = problem(env, "smoke")
    blindfolded = PlainRun(smoke, Blindfold(smoke.env.build()))
    blindfolded.finish()

    assert_same_weights(blindfolded, finished(env, "smoke")[0])


def models_in(run):
    return max(len(each.unique(dim=0)) for each in run.trainer.policy.inverse_models.buffers())


def test_steps_share_transitions_and_a_model_only_while_the_simulator_treats_them_alike():
    few = {"replay_transitions": 40, "epochs": 8}
    lava, lock = ({"name": name, "horizon": 3} for name in ("lava", "lock"))

    alike, unlike = (finished(env, "smoke", **few)[0] for env in (lava, lock))

    assert [len(run.trainer.state_dict()["replay"]["pairs"]) for run in (alike, unlike)] == [40, 28]
    assert models_in(alike) == 1 < models_in(finished(lava, "smoke", replay_transitions=0)[0])
    assert models_in(unlike) == 3


@pytest.mark.parametrize(
    ("env", "stopped_at"),
    [(TWO_STARTS, 1), (TWO_STARTS, 3), (TWO_STARTS, 4), ({"name": "lava", "horizon": 4}, 2)],
)
def test_a_resumed_run_equals_an_unbroken_one(env, stopped_at):
    first, score = finished(env, "smoke", stop={"iterations": stopped_at})
    resumed = PlainRun(problem(env, "smoke"))
    resumed.restore(first)
    resumed.finish()

    assert score["episodes_to_solve"] is None
    assert_same_weights(resumed, finished(env, "smoke")[0])


@pytest.mark.parametrize(
    ("look", "algo"),
    [("vector", {}), ("number", {}), ("image", {"n_d": 250, "image_size": 14})],
)
def test_a_users_target_is_learned_however_it_looks(tmp_path, look, algo):
    kwargs = {"look": look, "first_action": 5, "eta": 0.2}
    env = corridor_section(tmp_path, **kwargs) | {"horizon": 7}
    run, _ = finished(env, eta=0.2, eval_episodes=8, **algo)

    target = Corridor(**kwargs)
    seeing = SimpleNamespace(horizon=7, reset=lambda: None, act=lambda _: 5 + target.cell % 3)
    blind = SimpleNamespace(horizon=7, reset=lambda: None, act=lambda _: 5 + target.steps % 3)
    learned, best, worst = (mean_return(p, target, 100) for p in (loaded(run), seeing, blind))
    assert learned >= best - 0.2 > worst + 0.3


def test_training_ends_once_no_episode_lasts(tmp_path):
    env = corridor_section(tmp_path, eta=0) | {"horizon": 200}
    run, score = finished(env, eta=0, n_d=200, roll_in_noise=0, eval_episodes=8)

    assert run.workers.progress.iteration < 10
    assert score["return"] == pytest.approx(4.7) == score["simulator_robust_value"]


def test_a_horizon_of_one_needs_no_decoder():
    assert finished({"name": "lock", "horizon": 1}, "smoke")[1]["ratio"] == 1


@pytest.mark.parametrize("skip", [False, True])
def test_lavas_transitions_are_bytes_and_settled_episodes_can_be_skipped(skip):
    lava = problem({"name": "lava"}, "paper", skip_settled=skip, roll_in_noise=1)
    collector, policy = TASIDCollector(lava.algo, lava.env.build()), loaded(PlainRun(lava))

    data = collector.transitions(policy, np.random.default_rng(0), count=40, step=15)
    settled = collector.task.task_spec.simulator.settled()[15, data["states"]]
    assert (data["pairs"].dtype, data["pairs"].shape[1:]) == (np.uint8, (56, 56, 6))
    assert settled.any() == (data["env_steps"] == 40 * 16) == (not skip)


@pytest.mark.parametrize(
    ("env", "algo"), [(TWO_STARTS, {}), ({"name": "lava", "horizon": 4}, {"convolutions": True})]
)
@pytest.mark.parametrize("exported", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_the_graph_acts_alike_on_episodes_at_different_steps(
    monkeypatch, tmp_path, env, algo, exported
):
    run, _ = finished(env, "smoke", **algo)
    run.workers.learn(TASIDTrainer.follow, [0, 1][: len(run.workers.task_spec.simulator.starts)])
    policy, task, rng = loaded(run), problem(env).env.build(), np.random.default_rng(0)
    graph, inputs, outputs = policy.graph(), [], []
    memory = policy.blank_memory(6)
    for step in range(policy.horizon):
        observations = task.emit(step, rng.integers(task.task_spec.simulator.states, size=6), rng)
        inputs.append([torch.from_numpy(observations), *memory.values()])
        actions, memory = policy.step(torch.from_numpy(policy.preprocessor(observations)), memory)
        outputs.append([actions, *memory.values()])

    batch = list(map(torch.cat, zip(*inputs, strict=True)))
    if exported:
        export_onnx(policy, tmp_path / "policy.onnx")
        feed = {name: value.numpy() for name, value in zip(graph.inputs, batch, strict=True)}
        found = map(torch.from_numpy, InferenceSession(tmp_path / "policy.onnx").run(None, feed))
    else:
        monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)
        found = graph.module(*batch)
    assert all(map(torch.equal, found, map(torch.cat, zip(*outputs, strict=True))))
    assert graph.outputs == ("action", *(f"next_{name}" for name in list(graph.inputs)[1:]))


@pytest.mark.parametrize("env", ["lock", "lava"])
def test_the_update_loop_stays_on_its_device(env, monkeypatch):
    trainer = PlainRun(problem({"name": env, "horizon": 2}, "paper"), device="meta").trainer
    *sides, channels = trainer.policy.preprocessor.shape
    pairs = np.zeros((40, *sides, 2 * channels), trainer.policy.preprocessor.dtype)
    transitions = {"pairs": pairs, "actions": np.zeros(40, int), "states": np.zeros(40, int)}
    monkeypatch.setattr("blockrl.algorithms.tasid.trainer._mean_loss", lambda *_: 1.0)

    metrics = trainer.fit_inverse_model(0, 1, [transitions], None)

    assert trainer.updates == metrics["fit/epochs"] == trainer.settings.patience


def test_the_estimate_gives_the_bytes_that_a_run_holds():
    run = PlainRun(problem({"name": "lock"}, "smoke"))

    size = run.trainer.footprint(run.workers.stop)
    assert size.held - size.checkpoint == 32 * 2 * 16 * 4
    assert run.method.seconds(run.workers) > 0


def test_too_many_starts_are_sent_to_the_other_method(tmp_path):
    with pytest.raises(InputError, match="tasid-em"):
        problem(corridor_section(tmp_path) | {"start": list(range(100, 117))}, eta=0.1)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "env", [{"name": "lock", "horizon": 40}, {"name": "lock", "starts": 3}, {"name": "lava"}]
)
def test_the_defaults_solve_the_larger_targets(env):
    assert finished(env)[1]["episodes_to_solve"] <= 500_000


@pytest.mark.parametrize(
    ("name", "episodes"),
    [("tasid-em", 128), pytest.param("tasid", None, marks=pytest.mark.exhaustive)],
)
def test_the_example_learns(name, episodes):
    spec = yaml.safe_load((EXAMPLE / "spec.yaml").read_text())
    algo = spec["algo"] | {"name": name, "eval_episodes": 50}
    stop = episodes and {"episodes": episodes}
    run = PlainRun(resolve_problem(algo, spec["env"], folder=EXAMPLE, stop=stop))

    score = run.finish()
    assert score["return"] >= 0.9
