"""PPO on the lock, beside Stable-Baselines3 and RLlib."""

import warnings
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from timing import Rows, compare, repeated
from torch import nn
from workloads import check_size, problem

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.updates.lockstep import in_lockstep
from blockrl.algorithms.ppo.collector import PPOCollector
from blockrl.envs.discrete.observations import Preprocessor

_LOCK = "blockrl/CombinationLock-v0"
_HORIZON = 10
_STACKED = 16
_ENVIRONMENTS = 100
_STEPS = _ENVIRONMENTS * _HORIZON
"""A batch: one episode from each environment."""


def ppo() -> Rows:
    """Compare steps a second, sampling and learning."""
    ours = _Ours()
    peers = {"Stable-Baselines3": _Baselines(ours, _singles()).train, "RLlib": _RLlib(ours).train}
    return {"ppo": compare(ours.train, peers, "steps")}


def stack() -> Rows:
    """Compare them with 16 trials, of other seeds and rates, as `sweep.stack=16` runs them."""
    trials = [_Ours(seed, lr=1e-4 * (1 + seed)) for seed in range(_STACKED)]
    peers = {"Stable-Baselines3": _Baselines(trials[0], _singles()).train}
    return {"stack": compare(lambda: sum(in_lockstep([t.train for t in trials])), peers, "steps")}


def sampling() -> Rows:
    """Compare steps a second with the policy choosing, and nothing learned."""
    ours = _Ours()
    peers = {
        "Stable-Baselines3": repeated(_Baselines(ours, _singles()).sample, 4),
        "RLlib": _RLlib(ours).sample,
    }
    return {"sampling": compare(repeated(ours.sample, 50), peers, "steps")}


def batched() -> Rows:
    """Compare both again, with Stable-Baselines3 given our batched lock."""
    ours = _Ours()
    peer, name = _Baselines(ours, _BatchedLock(ours)), "Stable-Baselines3"
    return {
        "batched/ppo": compare(ours.train, {name: peer.train}, "steps"),
        "batched/sampling": compare(
            repeated(ours.sample, 50), {name: repeated(peer.sample, 20)}, "steps"
        ),
    }


class _Ours:
    """The `paper` preset. An iteration ends with a score, cut here to one episode."""

    def __init__(self, seed: int = 0, **settings: Any) -> None:
        lock = {"horizon": _HORIZON}
        settings |= {"batch_episodes": _ENVIRONMENTS, "eval_episodes": 1, "compile": True}
        self.problem = replace(problem("ppo", "lock", "paper", lock, **settings), seed=seed)
        self.settings: Any = self.problem.algo
        self._run = PlainRun(self.problem)
        actor = sum(tensor.numel() for tensor in self._run.trainer.policy.parameters())
        # The critic is the actor with one output.
        fewer = (self._run.workers.task_spec.simulator.actions - 1) * (self.settings.hidden + 1)
        self.weights = 2 * actor - fewer

    def train(self) -> float:
        before = self._run.workers.progress.env_steps
        return self._run.step()["env_steps"] - before

    def sample(self) -> int:
        return int(
            self._run.workers.sample([RolloutRequest(PPOCollector.explore, count=_ENVIRONMENTS)])[
                0
            ]["env_steps"]
        )


class _Baselines:
    def __init__(self, ours: _Ours, envs: VecEnv) -> None:
        settings, self._envs = ours.settings, envs
        # Ours too ends each epoch with a short minibatch.
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        self._model = PPO(
            "MlpPolicy",
            envs,
            policy_kwargs={"net_arch": [settings.hidden] * 2, "activation_fn": nn.ReLU},
            n_steps=_HORIZON,
            batch_size=settings.minibatch,
            n_epochs=settings.epochs,
            learning_rate=settings.lr,
            max_grad_norm=settings.grad_clip,
            clip_range=settings.clip,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
            vf_coef=settings.value_weight,
            ent_coef=settings.entropy,
            device="cpu",
            seed=0,
        )
        self._model.set_logger(Logger(None, []))
        check_size("Stable-Baselines3", self._model.policy.parameters(), ours.weights)
        self._observations: Any = envs.reset()

    def train(self) -> int:
        before = self._model.num_timesteps
        return self._model.learn(_STEPS, reset_num_timesteps=False).num_timesteps - before

    def sample(self) -> int:
        # Its own `collect_rollouts` is slower: it also runs the critic, as ours does not.
        for _ in range(_HORIZON):
            self._observations = self._envs.step(self._model.predict(self._observations)[0])[0]
        return _STEPS


class _RLlib:
    """The stock runner and learner in PPO's loop. Leaving out Ray and `Algorithm` helps it."""

    def __init__(self, ours: _Ours) -> None:
        settings = self._settings = ours.settings
        model = DefaultModelConfig(
            fcnet_hiddens=[settings.hidden] * 2, fcnet_activation="relu", vf_share_layers=False
        )
        config = PPOConfig().environment(_LOCK, env_config={"horizon": _HORIZON})
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=_ENVIRONMENTS)
        config.rl_module(model_config=model).training(
            train_batch_size_per_learner=_STEPS,
            lr=settings.lr,
            grad_clip=settings.grad_clip,
            clip_param=settings.clip,
            gamma=settings.gamma,
            lambda_=settings.gae_lambda,
            vf_loss_coeff=settings.value_weight,
            entropy_coeff=settings.entropy,
            use_kl_loss=False,
        )
        self._runner = SingleAgentEnvRunner(config=config)
        self._learner = config.build_learner(spaces=self._runner.get_spaces())
        self._module = self._learner.module["default_policy"]
        check_size("RLlib", self._module.parameters(), ours.weights)
        self._sampled = 0

    def train(self) -> int:
        episodes = self._runner.sample(num_timesteps=_STEPS)
        steps = sum(map(len, episodes))
        self._sampled += steps
        self._learner.update(
            episodes=episodes,
            timesteps={"num_env_steps_sampled_lifetime": self._sampled},
            num_epochs=self._settings.epochs,
            minibatch_size=self._settings.minibatch,
            shuffle_batch_per_epoch=True,
        )
        self._runner.module.set_state(self._module.get_state(inference_only=True))
        return steps

    def sample(self) -> int:
        return sum(map(len, self._runner.sample(num_timesteps=_STEPS)))


def _singles() -> VecEnv:
    """Return Gymnasium's environments, one an episode, without its checking wrappers."""
    return DummyVecEnv([lambda: gymnasium.make(_LOCK, horizon=_HORIZON).unwrapped] * _ENVIRONMENTS)


class _BatchedLock(VecEnv):
    """The lock that our runners step, for Stable-Baselines3."""

    def __init__(self, ours: _Ours) -> None:
        self._task: Any = ours.problem.env.build()
        self._preprocessor = Preprocessor(
            self._task.task_spec.observation, ours.settings.image_size
        )
        self._rng = np.random.default_rng(0)
        super().__init__(_ENVIRONMENTS, *self._task.task_spec.spaces())

    def reset(self) -> Any:
        self._episodes = self._task.start(_ENVIRONMENTS, self._rng, self._preprocessor)
        self._steps = 0
        return self._episodes.observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        outcome = self._episodes.step(self._actions)
        self._steps += 1
        over = self._steps == _HORIZON
        observations = self.reset() if over else outcome.observations
        return observations, outcome.rewards, np.full(_ENVIRONMENTS, over), [{}] * _ENVIRONMENTS

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * _ENVIRONMENTS

    close = set_attr = env_method = env_is_wrapped = get_attr
