"""The methods as RLlib algorithms, on real actors."""

import threading

import numpy as np
import pytest
from ray import tune

import blockrl
from blockrl.algorithms.core.rllib.algorithm import algorithm_class
from blockrl.algorithms.core.rllib.failures import WorkerError
from blockrl.algorithms.pasf import PASFConfig
from blockrl.algorithms.ppo import PPOConfig
from blockrl.algorithms.tasid import TASID, TASIDConfig
from tests.runs import METHODS, assert_as_if_unbroken, small, small_spec

pytestmark = pytest.mark.usefixtures("ray_cluster")


def methods(*always):
    marks = {algo: () if algo in always else pytest.mark.exhaustive for algo in METHODS}
    return pytest.mark.parametrize("algo", [pytest.param(a, marks=m) for a, m in marks.items()])


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def on_two_ranks(config):
    return config.learners(num_learners=2, num_cpus_per_learner=0.5).build_algo()


def weights_by_rank(algorithm):
    answers = algorithm.learner_group.foreach_learner(lambda l: l.trainer.snapshot().weights)  # noqa: E741
    return [answer.get() for answer in answers]


@pytest.mark.parametrize("algo", ["tasid", pytest.param("pasf", marks=pytest.mark.exhaustive)])
def test_remote_actors_give_the_same_weights_as_none(algo, tmp_path):
    env, settings = small(algo)
    remote = {"resources.runners": 2, "resources.learners": 1}

    run = blockrl.train(algo, env, settings | remote, out=tmp_path, quiet=True)

    assert (run.summary["resources"]["runners"], run.summary["resources"]["learners"]) == (2, 1)
    assert_as_if_unbroken(algo, tmp_path)


def test_rllibs_own_checkpoint_resumes_bit_for_bit(tmp_path):
    config = PASFConfig().environment("blockrl/SawyerReach-v0", env_config={"horizon": 8})
    config.training(preset="smoke", alpha_mmd=10, diagnostics_every=0).debugging(seed=3)
    first, second = config.build_algo(), config.build_algo()
    first.train()
    first.save_to_path(tmp_path)
    second.restore_from_path(tmp_path)

    results = first.train(), second.train()

    assert results[0]["env_steps"] == results[1]["num_env_steps_sampled_lifetime"] > 0
    assert same(first.workers.snapshot().weights, second.workers.snapshot().weights)
    assert same(second.workers.snapshot().weights, second.env_runner.module.get_state()["weights"])


def test_plain_tune_runs_a_grid_to_the_methods_own_end(tmp_path):
    config = TASIDConfig().environment("blockrl/CombinationLock-v0", env_config={"horizon": 3})
    config.training(preset="smoke", n_d=tune.grid_search([20, 30]))
    run_config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)

    results = tune.Tuner(TASID, param_space=config, run_config=run_config).fit()

    assert sorted(result.metrics["episodes"] for result in results) == [60, 90]


def test_settings_that_share_a_name_with_rllibs_are_ours():
    config = PPOConfig().environment("lock")
    default = config.problem().algo.gamma

    assert PPOConfig().update_from_dict(config.to_dict()).problem().algo.gamma == default
    assert config.copy().update_from_dict({"gamma": 0.5}).problem().algo.gamma == 0.5
    config.gamma = 0.25
    assert config.problem().algo.gamma == 0.25
    with pytest.raises(blockrl.InputError, match="Did you mean 'entropy'"):
        config.training(entrpy=0)


@pytest.mark.parametrize(
    ("config", "key", "hint"),
    [
        (PPOConfig, "entropy_coeff", "'entropy'"),
        (PPOConfig, "train_batch_size", ""),
        (PPOConfig, "num_epochs", "'epochs'"),
        (PASFConfig, "grad_clip", ""),
        (PASFConfig, "alpha_mdd", "'alpha_mmd'"),
    ],
)
def test_a_key_from_tune_that_the_method_would_not_read_is_refused(config, key, hint):
    given = config().environment("lock" if config is PPOConfig else "reach").to_dict() | {key: 7}

    with pytest.raises(blockrl.InputError, match=f"has no setting '{key}'.*{hint}"):
        config().update_from_dict(given).problem()


def test_plain_tune_finds_its_metric_in_every_result(tmp_path):
    domains = {"validation": ["validation/0"], "test": []}
    config = PASFConfig().environment("reach", env_config={"horizon": 4, "domains": domains})
    config.training(preset="smoke", diagnostics_every=0, eval_every=3, stop={"iterations": 4})

    (result,) = tune.Tuner(
        config.algo_class,
        param_space=config,
        tune_config=tune.TuneConfig(metric="score/validation", mode="min"),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()

    table = result.metrics_dataframe
    assert table["score/validation"].notna().all()
    assert table["scored_iteration"].tolist() == [1, 1, 3, 4]


@pytest.mark.exhaustive
def test_two_learners_learn_the_lock():
    algorithm = on_two_ranks(TASIDConfig().environment("lock", env_config={"horizon": 4}))
    try:
        while not algorithm.train()["done"]:
            pass

        assert same(*weights_by_rank(algorithm))
        assert algorithm.evaluate()["ratio"] >= 0.95
    finally:
        algorithm.stop()


@methods("pasf")
def test_two_learners_keep_equal_weights_and_resume(algo):
    config = algorithm_class(algo).config_class.from_problem(small_spec(algo).problem)
    algorithm = on_two_ranks(config)
    try:
        algorithm.train()
        algorithm.train()
        saved, halfway = algorithm.get_state(), weights_by_rank(algorithm)
        algorithm.train()
        unbroken = weights_by_rank(algorithm)
        algorithm.set_state(saved)
        algorithm.train()

        assert same(*unbroken)
        assert not same(halfway[0], unbroken[0])
        assert all(same(unbroken[0], resumed) for resumed in weights_by_rank(algorithm))

        def fail_on_one(learner):
            if learner.trainer.rank:
                raise MemoryError("on the second rank")
            threading.Event().wait()  # As it would for the other's gradients.

        with pytest.raises(WorkerError, match="MemoryError: on the second rank"):
            algorithm.learners.all(fail_on_one)
    finally:
        algorithm.stop()
