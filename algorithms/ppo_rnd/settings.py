"""The settings of PPO with random network distillation."""

from pydantic import Field

from blockrl.algorithms.ppo.settings import PPOSettings


class PPORNDSettings(PPOSettings):
    """PPO with a bonus for novel observations, from random network distillation."""

    name: str = "ppo-rnd"
    """The method."""
    bonus: float = Field(1000.0, ge=0)
    """The reward for a unit of RND's prediction error. At 0 this is `ppo`."""
