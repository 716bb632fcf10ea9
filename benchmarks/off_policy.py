"""SAC updates, beside Stable-Baselines3, RLlib and SBX."""

import os
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from private_ray import start_ray
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv
from timing import OURS, Row, Rows, Work, device_clock, median_rates, repeated
from torch import Tensor, nn
from workloads import check_size, filled_run, problem, updating

from blockrl.algorithms.core.settings import PresetName
from blockrl.algorithms.goal.networks.actor_critic import mlp

_DOMAIN_STEPS = 2000
_HELD = 3 * _DOMAIN_STEPS
_HORIZON, _AXES = 50, 3


def sac() -> Rows:
    """Compare updates a second, each with its draw from replay. A GPU is used if there is one."""
    return _beside_peers("sac", "paper")


def small() -> Rows:
    """Compare them at the `cpu` preset's size, where a compiled peer is at its best."""
    return _beside_peers("sac_small", "cpu")


def mixed() -> Rows:
    """Compare them with ours in bfloat16. The peers stay in float32, which is all they offer."""
    return _beside_peers("mixed", "paper", precision="bfloat16")


def _beside_peers(name: str, preset: PresetName, **settings: Any) -> Rows:
    gpu = torch.cuda.is_available()
    device, count = ("cuda", 200) if gpu else ("cpu", 10 if preset == "paper" else 400)
    pasf = problem("pasf", "reach", preset, compile=not gpu, **settings)
    run: Any = filled_run(pasf, _DOMAIN_STEPS, device)
    networks = (run.trainer.controller.sac.actor, run.trainer.controller.sac.critic)
    weights = sum(tensor.numel() for network in networks for tensor in network.parameters())
    peers = {"Stable-Baselines3": _baselines(pasf.algo, weights, device, count)}
    if preset == "paper":
        peers["RLlib"] = repeated(_rllib(pasf.algo, weights, gpu), 2)
    else:
        peers["SBX"] = _sbx(pasf.algo, weights, count)
    # Ours records its update anew in each round, so its rounds have a run's own length.
    ours, clock = (
        updating(run, "sac", 10 * count if preset == "paper" else 1300),
        device_clock(device),
    )
    rates = median_rates({OURS: ours, **peers}, clock)
    unit = f"updates a {clock.unit}"
    return {f"{name}/{peer}": Row(rates[OURS], rates[peer], unit) for peer in peers}


def _baselines(settings: Any, weights: int, device: str, count: int) -> Work:
    model = _filled(SAC, settings, device)
    tensors = [*model.actor.parameters(), *model.critic.parameters()]
    check_size("Stable-Baselines3", tensors, weights)

    def update() -> int:
        model.train(count, settings.sac_batch)
        return count

    return update


def _sbx(settings: Any, weights: int, count: int) -> Work:
    """Return its updates. It draws them all at once, and runs them as one compiled loop."""
    os.environ["NPROC"] = "1"  # The size of XLA's thread pool.
    import jax
    import sbx

    model = _filled(sbx.SAC, settings, "cpu")
    states = model.policy.actor_state, model.policy.qf_state
    check_size("SBX", jax.tree.leaves([state.params for state in states]), weights)

    def update() -> int:
        model.train(count, settings.sac_batch)
        jax.block_until_ready(model.policy.actor_state.params)
        return count

    return update


def _filled(algorithm: Any, settings: Any, device: str) -> Any:
    model = algorithm(
        "MultiInputPolicy",
        DummyVecEnv([lambda: _Latents(settings.latent_size)] * (_HELD // _HORIZON)),
        policy_kwargs={"net_arch": list(settings.hidden)},
        # Four goals in five are relabelled, as ours are.
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 4},
        buffer_size=2 * _HELD,
        learning_starts=2 * _HELD,
        learning_rate=settings.sac_lr,
        gamma=settings.gamma,
        tau=settings.tau,
        device=device,
        seed=0,
    )
    model.set_logger(Logger(None, []))
    model.learn(_HELD)
    return model


def _rllib(settings: Any, weights: int, gpu: bool) -> Work:
    """Return one update of the stock learner from its uniform buffer. It has no relabelling."""
    if gpu:
        start_ray()  # RLlib asks Ray which GPU is its own.
    model = DefaultModelConfig(
        fcnet_hiddens=list(settings.hidden), fcnet_activation="relu", head_fcnet_hiddens=[]
    )
    config = SACConfig().learners(num_gpus_per_learner=int(gpu))
    config.rl_module(model_config=model, rl_module_spec=RLModuleSpec(catalog_class=_PlainCritics))
    config.training(
        train_batch_size_per_learner=settings.sac_batch, gamma=settings.gamma, tau=settings.tau
    )
    states, actions = Box(-1, 1, (2 * settings.latent_size,)), Box(-1, 1, (_AXES,))
    spaces = dict.fromkeys(("__env__", "__env_single__", "default_policy"), (states, actions))
    learner = config.build_learner(spaces=spaces)
    named = learner.module["default_policy"].named_parameters()
    check_size("RLlib", [tensor for name, tensor in named if "target" not in name], weights)

    buffer, rng = EpisodeReplayBuffer(capacity=_HELD), np.random.default_rng(0)
    for _ in range(_HELD // _HORIZON):
        episode = SingleAgentEpisode(
            observations=list(rng.random((_HORIZON + 1, *states.shape), np.float32)),
            actions=list(rng.random((_HORIZON, _AXES), np.float32)),
            rewards=list(-rng.random(_HORIZON)),
            truncated=True,
            len_lookback_buffer=0,
        )
        buffer.add(episode.to_numpy())
    sampled = {"num_env_steps_sampled_lifetime": _HELD}

    def update() -> int:
        episodes = buffer.sample(
            num_items=settings.sac_batch, n_step=1, gamma=settings.gamma, sample_episodes=True
        )
        sampled["num_env_steps_sampled_lifetime"] += 1
        learner.update(episodes=episodes, timesteps=sampled)
        return 1

    return update


class _Latents(gymnasium.Env[Any, Any]):
    """Random latents and goals, to fill a buffer with. The reward is ours: −‖z′ − z_g‖."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.observation_space = Dict(
            achieved_goal=Box(0, 1, (size,)), desired_goal=Box(0, 1, (size,))
        )
        self.action_space = Box(-1, 1, (_AXES,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, self._goal = 0, self.np_random.random(self._size, np.float32)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        observation = self._observe()
        reward = self.compute_reward(observation["achieved_goal"], self._goal, None)
        return observation, float(reward), False, self._steps == _HORIZON, {}

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return -np.linalg.norm(achieved - desired, axis=-1)

    def _observe(self) -> dict[str, Any]:
        latent = self.np_random.random(self._size, np.float32)
        return {"achieved_goal": latent, "desired_goal": self._goal}


class _PlainCritics(SACCatalog):
    """RLlib's own critic encodes states and actions apart, which makes it several times ours."""

    def build_qf_encoder(self, framework: str) -> nn.Module:
        inputs = self.observation_space.shape[0] + _AXES
        return _Joined(inputs, self._model_config_dict["fcnet_hiddens"])


class _Joined(nn.Module):
    def __init__(self, inputs: int, hidden: list[int]) -> None:
        super().__init__()
        self.layers = mlp(inputs, hidden[:-1], hidden[-1])

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {ENCODER_OUT: self.layers(torch.cat([batch["obs"], batch["actions"]], -1)).relu()}
