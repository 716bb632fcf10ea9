"""What RLlib's and Tune's users are used to."""

import importlib
import inspect
import os
import re
from functools import reduce
from pathlib import Path

import pytest
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.tune.schedulers import PopulationBasedTraining

import blockrl
from blockrl.algorithms.core.cluster import private
from blockrl.algorithms.pasf import PASFConfig
from blockrl.algorithms.ppo import PPO, PPOConfig
from blockrl.algorithms.tasid_em import TASIDEMConfig
from tests.clusters import ROOT
from tests.envs.dot_world import DotWorld
from tests.envs.maze import Maze
from tests.report.reading import blocks
from tests.runs import unbroken, weights

RETURN = "env_runners/episode_return_mean"


def small_ppo(**settings):
    config = PPOConfig().environment("lock", env_config={"horizon": 4})
    return config.training(preset="smoke", stop={"iterations": 4}, **settings)


def run_config(tmp_path, **options):
    return tune.RunConfig(name="trials", storage_path=str(tmp_path), verbose=0, **options)


@pytest.mark.parametrize("name", private.NAMES)
def test_ray_still_has_each_private_name(name):
    module, path = name.split(":")
    try:
        owner, *rest = path.split(".")
        found = getattr(importlib.import_module(module), owner.removesuffix("()"))
        if owner.endswith("()"):  # An attribute that the constructor sets.
            assert f"self.{rest[0]} " in inspect.getsource(found.__init__)
        else:
            reduce(getattr, rest, found)
    except (ImportError, AttributeError, AssertionError):
        pytest.fail(f"Ray has moved {name}. Mend algorithms/core/cluster/private.py.")


def test_no_other_file_uses_them():
    parts = {part for name in private.NAMES for part in re.split(r"[:.]", name) if part[0] == "_"}
    pattern = "|".join([r"ray\._private", *(rf"\b{part}\b" for part in parts - {"_private"})])
    files = [f for top in ("algorithms", "envs", "platform") for f in (ROOT / top).rglob("*.py")]

    assert [file.name for file in files if re.search(pattern, file.read_text())] == ["private.py"]


def test_a_registered_environment_trains_on_a_remote_runner(ray_cluster):
    tune.register_env("maze", lambda config: Maze(noise=config["noise"]))
    section = {"noise": 0.1, "simulator": "tests.envs.maze:move", "start": [[0, 0]], "horizon": 20}
    config = TASIDEMConfig().environment("maze", env_config=section).training(preset="smoke", eta=0)
    algorithm = config.env_runners(num_env_runners=1).build_algo()
    try:
        result = algorithm.train()
    finally:
        algorithm.stop()

    assert result["env_runners"]["episode_return_mean"] == result["score/return"] > 0.8


def test_an_environments_class_is_given_its_config_and_each_domain(ray_cluster):
    class Configured(DotWorld):
        def __init__(self, config):
            assert config["wall"] in (9, 60)
            super().__init__(**config)

    section = {"horizon": 4, "domains": {"train": [{"wall": 9}, {"wall": 60}]}}
    config = PASFConfig().environment(Configured, env_config=section)
    algorithm = config.training(preset="smoke", diagnostics_every=0).build_algo()

    result = algorithm.train()

    assert result["env_runners"]["episode_return_mean"] == -result["score/train"] < 0


def test_callbacks_are_called_and_can_add_to_a_result(ray_cluster, tmp_path):
    heard = []

    class Listener(RLlibCallback):
        def on_algorithm_init(self, *, algorithm, **_):
            heard.append(algorithm.get_module().policy.horizon)

        def on_train_result(self, *, result, **_):
            result["doubled"] = 2 * result["episodes"]

        def on_evaluate_end(self, *, evaluation_metrics, **_):
            heard.append(evaluation_metrics["return"])

    config = small_ppo().callbacks(
        Listener, on_checkpoint_loaded=lambda **_: heard.append("loaded")
    )
    algorithm = config.build_algo()

    result, score = algorithm.train(), algorithm.evaluate()
    algorithm.restore(algorithm.save(str(tmp_path)))

    assert result["doubled"] == 2 * result["episodes"] and heard == [4, score["return"], "loaded"]


class EnvListener(RLlibCallback):
    def on_environment_created(self, **_):
        raise AssertionError


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda c: c.callbacks(EnvListener), "never calls EnvListener.on_environment_created"),
        (lambda c: c.callbacks(on_environment_created=print), "'callbacks_on_environment_created'"),
        (lambda c: c.learners(learner_class=dict), "get_default_learner_class"),
        (lambda c: c.evaluation(evaluation_interval=2), "'evaluation_interval'"),
        (lambda c: c.env_runners(num_envs_per_env_runner=8), "`instances`"),
        (lambda c: c.env_runners(env_to_module_connector=print), "Wrap the environment"),
        (lambda c: c.rl_module(model_config={"fcnet_hiddens": [8]}), "algo.encoder"),
        (lambda c: c.environment(clip_rewards=True), "'clip_rewards'"),
        (lambda c: c.resources(num_gpus=1), "num_gpus_per_learner"),
        (lambda c: c.multi_agent(policies={"a", "b"}), "'policies'"),
        (lambda c: c.framework("tf2"), "'framework_str'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_would_be_ignored_is_refused(change, words):
    with pytest.raises(blockrl.InputError, match=words):
        change(small_ppo()).build_algo()


def test_trials_leave_a_policy_and_a_score_even_if_tune_ends_them(ray_cluster, tmp_path):
    results = tune.Tuner(
        PPO,
        param_space=small_ppo(lr=tune.grid_search([1e-3, 1e-2])),
        tune_config=tune.TuneConfig(metric=RETURN, mode="max"),
        run_config=run_config(tmp_path, stop={"training_iteration": 2}),
    ).fit()

    best = results.get_best_result()
    run = blockrl.load_run(best.path)
    assert run.summary["score"]["return"] == best.metrics["score/return"] and len(run.progress) == 2
    assert blockrl.load_policy(best.path).horizon == 4
    frame = blockrl.load_runs(tmp_path)
    assert frame["algo.lr"][frame["score.return"].idxmax()] == best.config["lr"]
    assert set(frame["stop.iterations"]) == {2}
    assert [row["Seeds"] for row in blocks(tmp_path)["Combination lock, results"].rows] == [1, 1]


def test_a_failed_experiment_is_restored_to_the_same_weights(ray_cluster, tmp_path):
    def fail_once(result, **_):
        if result["iteration"] == 3 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("The node is gone.")

    config = small_ppo().callbacks(on_train_result=fail_once)
    saving = tune.CheckpointConfig(checkpoint_frequency=1)
    broken = tune.Tuner(
        PPO, param_space=config, run_config=run_config(tmp_path, checkpoint_config=saving)
    ).fit()

    (result,) = tune.Tuner.restore(
        str(tmp_path / "trials"), PPO, resume_errored=True, param_space=config
    ).fit()

    assert broken.num_errors == 1 and result.metrics["iterations_since_restore"] == 2
    assert weights(Path(result.path) / "run") == unbroken("ppo")[0]
    assert blockrl.load_run(result.path).progress["iteration"].tolist() == [1, 2, 3, 4]


def test_pbt_gives_a_stuck_trial_the_better_ones_weights_and_rate(ray_cluster, tmp_path):
    config = PPOConfig().environment("lock", env_config={"horizon": 2})
    config.training(stop={"iterations": 4}, eval_episodes=200, lr=tune.grid_search([3e-3, 1e-9]))
    pbt = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"lr": tune.loguniform(1e-3, 1e-2)},
        resample_probability=0,
        quantile_fraction=0.5,
        synch=True,
    )
    tuning = tune.TuneConfig(metric=RETURN, mode="max", scheduler=pbt)

    good, stuck = tune.Tuner(
        PPO, param_space=config, tune_config=tuning, run_config=run_config(tmp_path)
    ).fit()

    curves = [blockrl.load_run(result.path).progress["score/return"] for result in (good, stuck)]
    assert curves[0][:2].tolist() == curves[1][:2].tolist() and len(curves[1]) == 4
    assert weights(Path(good.path) / "run") != weights(Path(stuck.path) / "run")
    (rate,) = blockrl.load_runs(stuck.path)["algo.lr"]
    assert rate in (pytest.approx(2.4e-3), pytest.approx(3.6e-3))


def test_trials_that_reuse_an_actor_end_as_each_would_alone(ray_cluster, tmp_path):
    config = small_ppo(lr=tune.grid_search([1e-2, 3e-4])).callbacks(on_train_result=note_process)
    tuning = tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1)

    other, usual = tune.Tuner(
        PPO, param_space=config, tune_config=tuning, run_config=run_config(tmp_path)
    ).fit()

    assert other.metrics["process"] == usual.metrics["process"]
    assert (
        weights(Path(usual.path) / "run") == unbroken("ppo")[0] != weights(Path(other.path) / "run")
    )
    assert usual.metrics["training_iteration"] == 4
    assert blockrl.load_runs(tmp_path)["algo.lr"].sort_values().tolist() == [3e-4, 1e-2]


def note_process(result, **_):
    result["process"] = os.getpid()
