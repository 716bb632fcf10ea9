"""What RLlib's own manual teaches works for every method."""

import os
import pickle

import numpy as np
import pytest
import torch
import tree
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import blockrl
from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.algorithms.core.rllib.algorithm import algorithm_class
from blockrl.algorithms.core.rllib.learner import MethodLearner
from blockrl.algorithms.core.rllib.references import Reference
from blockrl.algorithms.goal.trainer import GoalTrainer
from tests.runs import METHODS, small_spec

pytestmark = pytest.mark.usefixtures("ray_cluster")


def config_of(algo, **overrides):
    overrides |= {"algo.emission": "network"} if algo == "tasid-em" else {}
    return algorithm_class(algo).config_class.from_problem(small_spec(algo, overrides).problem)


def weights(algorithm):
    return {key: array.tobytes() for key, array in algorithm.workers.snapshot().weights.items()}


def learner_of(algorithm):
    return next(iter(algorithm.learner_group.foreach_learner(lambda learner: learner))).get()


def as_batch(observations):
    return tree.map_structure(lambda *rows: torch.tensor(np.array(rows)), *observations)


class Listener(RLlibCallback):
    def on_episode_start(self, *, episode, **_):
        episode.custom_data["steps"] = len(episode)

    def on_episode_step(self, *, episode, **_):
        episode.custom_data["steps"] += 1

    def on_episode_end(self, *, episode, metrics_logger, **_):
        assert episode.is_done
        metrics_logger.log_value("heard_steps", episode.custom_data["steps"], reduce="sum")
        metrics_logger.log_value("heard_episodes", 1, reduce="sum")


class Decaying(MethodLearner):
    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        loss = super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )
        assert batch and fwd_out
        return loss + sum(weight.square().sum() for weight in self.module[module_id].parameters())


@pytest.fixture(scope="module", params=METHODS)
def trained(request, ray_cluster):
    algorithm = config_of(request.param).callbacks(Listener).build_algo()
    result = algorithm.train()
    yield request.param, algorithm, result, weights(algorithm)
    algorithm.stop()


def test_callbacks_hear_of_every_training_episode_and_change_nothing(trained):
    algo, _, result, heard = trained
    plain = config_of(algo).build_algo()

    plain.train()

    runners = result["env_runners"]
    assert (runners["heard_steps"], runners["heard_episodes"]) == (
        result["env_steps"],
        result["episodes"],
    )
    assert weights(plain) == heard


def test_sampled_episodes_are_what_the_module_and_act_would_play(trained):
    _, algorithm, *_ = trained
    module = algorithm.get_module()

    episodes = algorithm.env_runner.sample(num_episodes=2, explore=False)

    assert [type(episode) for episode in episodes] == [SingleAgentEpisode] * 2
    episode, state = episodes[0], {}
    module.policy.reset()
    for step, action in enumerate(episode.get_actions()):
        observation = episode.get_observations(step)
        outputs = module.forward_inference({"obs": as_batch([observation]), **state})
        state = {"state_in": outputs["state_out"]} if module.is_stateful() else {}
        np.testing.assert_allclose(outputs["actions"][0], action, atol=1e-4)
        np.testing.assert_allclose(module.policy.act(observation), action, atol=1e-4)
    assert episode.is_done and episode.get_actions(0) in algorithm.config.action_space
    assert sum(map(len, algorithm.env_runner.sample(num_timesteps=20))) >= 20


def test_only_forward_exploration_explores(trained):
    _, algorithm, *_ = trained
    (episode,), module = algorithm.env_runner.sample(), algorithm.get_module()
    batch = {"obs": as_batch([episode.get_observations(0)] * (300 if module.is_stateful() else 40))}
    torch.manual_seed(0)

    greedy, again = (module.forward_inference(batch)["actions"] for _ in range(2))
    explored = module.forward_exploration(batch)["actions"]

    assert torch.equal(greedy, again) and torch.allclose(greedy, greedy[0], atol=1e-5)
    assert explored.shape == greedy.shape and len(explored.unique(dim=0)) > 1


def test_a_learner_class_changes_what_is_trained(trained):
    algo, _, _, usual = trained
    algorithm = config_of(algo).learners(learner_class=Decaying).build_algo()

    algorithm.train()

    assert weights(algorithm) != usual


def test_load_policy_opens_rllibs_checkpoint_without_unpickling(trained, tmp_path, monkeypatch):
    _, algorithm, _, expected = trained
    algorithm.save_to_path(tmp_path)
    module = RLModule.from_checkpoint(tmp_path / "learner_group/learner/rl_module/default_policy")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)

    for policy in (blockrl.load_policy(tmp_path), module.policy):
        assert {key: x.tobytes() for key, x in policy.snapshot().weights.items()} == expected


@pytest.mark.parametrize("algo", METHODS)
def test_lr_and_gamma_are_rllibs(algo):
    common = {"lr": 0.125} | ({} if algo.startswith("tasid") else {"gamma": 0.75})

    config = config_of(algo).training(**common)

    assert config.problem().algo.model_dump(include=set(common)) == common
    assert {name: getattr(config, name) for name in common} == common
    assert not {"discount", "learning_rate"} & ALGORITHMS[algo].settings().model_fields.keys()


def test_each_loss_has_a_module_and_a_registered_optimiser():
    learner = learner_of(config_of("pasf").build_algo())

    assert set(learner.module.keys()) == {"default_policy", "vae"}
    assert learner.get_optimizer("vae") is learner.trainer.representation.optimizer
    assert learner.get_optimizer() is learner.trainer.controller.optimizer


class WithMomentum(MethodLearner):
    def configure_optimizers_for_module(self, module_id, config=None):
        params = self.get_parameters(self.module[module_id])
        self.register_optimizer(
            module_id=module_id,
            optimizer=torch.optim.SGD(params, momentum=0.9),
            params=params,
            lr_or_lr_schedule=[[0, config.lr], [1000, 0]],
        )


def test_a_users_optimiser_takes_the_steps_follows_its_schedule_and_is_saved(tmp_path):
    config = config_of("ppo").training(lr=0.1).learners(learner_class=WithMomentum)
    first, second = config.build_algo(), config.build_algo()
    steps = first.train()["env_steps"]
    (group,) = learner_of(first).get_optimizer().param_groups
    assert float(group["lr"]) == pytest.approx(0.1 * (1 - steps / 1000))

    second.restore_from_path(first.save_to_path(tmp_path))
    for algorithm in (first, second):
        algorithm.train()

    assert weights(first) == weights(second) and not learner_of(first).trainer.optimizer.state


def test_the_hook_for_gradients_is_called():
    class Frozen(MethodLearner):
        def postprocess_gradients_for_module(self, *, module_gradients_dict, **_):
            return {weight: 0 * gradient for weight, gradient in module_gradients_dict.items()}

    algorithm = config_of("ppo").learners(learner_class=Frozen).build_algo()
    first = weights(algorithm)

    algorithm.train()

    assert weights(algorithm) == first


def test_a_learner_classes_term_is_compiled_like_ours(any_compiler):
    found = []
    for compile in (False, True):
        config = config_of("ppo").training(compile=compile, minibatch=4)
        algorithm = config.learners(learner_class=Decaying).build_algo()
        algorithm.train()
        found.append(algorithm.workers.snapshot().weights)

    assert algorithm.arithmetic.compiled == {"default_policy": True}
    for key, eager in found[0].items():
        np.testing.assert_allclose(found[1][key], eager, atol=1e-5)


def test_frames_reach_a_remote_learner_by_reference_and_outlive_their_runner():
    config = config_of("pasf").env_runners(num_env_runners=1).learners(num_learners=1)
    algorithm, plain = config.callbacks(Listener).build_algo(), config_of("pasf").build_algo()
    learn, given = algorithm.workers.learn, []

    def learn_without_the_runner(method, *arguments):
        if method is GoalTrainer.store:
            given.extend(arguments)
            if algorithm.workers.progress.iteration:
                algorithm.env_runner_group.foreach_env_runner(end_process, local_env_runner=False)
        return learn(method, *arguments)

    algorithm.workers.learn = learn_without_the_runner
    try:
        first, _ = algorithm.train(), algorithm.train()
        plain.train(), plain.train()

        assert given and all(isinstance(frames, Reference) for frames in given)
        assert weights(algorithm) == weights(plain)
        assert first["env_runners"]["heard_steps"] == first["env_steps"]
    finally:
        algorithm.stop()


def end_process(_):
    os._exit(1)
