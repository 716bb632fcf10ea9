"""RLlib's own SAC learner, as a peer."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from private_ray import start_ray
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer
from timing import Work
from torch import Tensor, nn
from workloads import AXES, HELD, HORIZON, check_size

from blockrl.algorithms.goal.networks.actor_critic import mlp


def update_of(settings: Any, weights: int, gpu: bool) -> Work:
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
    states, actions = Box(-1, 1, (2 * settings.latent_size,)), Box(-1, 1, (AXES,))
    spaces = dict.fromkeys(("__env__", "__env_single__", "default_policy"), (states, actions))
    learner = config.build_learner(spaces=spaces)
    named = learner.module["default_policy"].named_parameters()
    check_size("RLlib", [tensor for name, tensor in named if "target" not in name], weights)

    buffer, rng = EpisodeReplayBuffer(capacity=HELD), np.random.default_rng(0)
    for _ in range(HELD // HORIZON):
        episode = SingleAgentEpisode(
            observations=list(rng.random((HORIZON + 1, *states.shape), np.float32)),
            actions=list(rng.random((HORIZON, AXES), np.float32)),
            rewards=list(-rng.random(HORIZON)),
            truncated=True,
            len_lookback_buffer=0,
        )
        buffer.add(episode.to_numpy())
    sampled = {"num_env_steps_sampled_lifetime": HELD}

    def update() -> int:
        episodes = buffer.sample(
            num_items=settings.sac_batch, n_step=1, gamma=settings.gamma, sample_episodes=True
        )
        sampled["num_env_steps_sampled_lifetime"] += 1
        learner.update(episodes=episodes, timesteps=sampled)
        return 1

    return update


class _PlainCritics(SACCatalog):
    """RLlib's own critic encodes states and actions apart, which makes it several times ours."""

    def build_qf_encoder(self, framework: str) -> nn.Module:
        inputs = self.observation_space.shape[0] + AXES
        return _Joined(inputs, self._model_config_dict["fcnet_hiddens"])


class _Joined(nn.Module):
    def __init__(self, inputs: int, hidden: list[int]) -> None:
        super().__init__()
        self.layers = mlp(inputs, hidden[:-1], hidden[-1])

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {ENCODER_OUT: self.layers(torch.cat([batch["obs"], batch["actions"]], -1)).relu()}
