"""PPO's settings."""

from typing import Any, ClassVar

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.discrete.settings import TabularSettings

_PAPER_EPISODES = 500_000
_SMOKE = {
    "iteration_episodes": 8,
    "batch_episodes": 4,
    "domain_episodes": 2,
    "epochs": 2,
}
_NO_SIMULATOR = {"iteration_episodes": 200, "batch_episodes": 10, "gamma": 0.99, "clip": 0.2}
"""Episodes of the field's own environments are often hundreds of steps long."""


class PPOSettings(DiscreteSettings):
    """PPO: learns from the target's rewards, with no use of the simulator's tables."""

    needs_eta: ClassVar[bool] = False
    stacks: ClassVar[bool] = True
    name: str = "ppo"
    """The method."""
    iteration_episodes: int = Field(1000, ge=1, le=1_000_000)
    """Episodes in an iteration, after which the policy is scored."""
    batch_episodes: int = Field(100, ge=1, le=100_000)
    """Episodes between updates of the policy."""
    epochs: int = Field(4, ge=1, le=1000)
    """Passes over each batch."""
    minibatch: int = Field(32, ge=1, le=1_000_000)
    """Steps of the environment in one gradient step."""
    hidden: int = Field(56, ge=1, le=4096)
    """Units in each of the two hidden layers of the actor, the critic and RND's networks."""
    lr: float = Field(3e-4, gt=0, le=1)
    """Adam's step size."""
    grad_clip: float = Field(0.25, gt=0)
    """The largest norm of a gradient, the actor's and the critic's together."""
    clip: float = Field(0.1, gt=0, le=1)
    """How far an action's probability ratio may move from 1 before it stops counting."""
    gamma: float = Field(0.999, ge=0, le=1)
    """The discount."""
    gae_lambda: float = Field(1.0, ge=0, le=1)
    """λ of generalised advantage estimation. At 1, advantages come from whole returns."""
    value_weight: float = Field(0.5, ge=0)
    """The weight of the critic's squared error."""
    entropy: float = Field(0.01, ge=0)
    """The weight of the policy's entropy."""
    standardise: bool = False
    """Scale readings by their running mean and deviation. Categories and bytes need none."""
    bonus: float = Field(0.0, ge=0)
    """The reward for a unit of RND's prediction error. At 0 there is no RND."""
    pretraining_episodes: int = Field(0, ge=0)
    """Episodes in randomised domains before the first in the target. `stop` does not count them."""
    domain_episodes: int = Field(100, ge=1)
    """Pretraining episodes in each randomised domain."""
    epopt: float = Field(1.0, gt=0, le=1)
    """EPOpt's ε: pretraining learns from this share of each batch, the lowest returns."""
    solved_evaluations: int | None = Field(None, ge=1)
    """End the run once so many scores in a row solve the target. Left out: never."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        values: dict[str, Any] = cls.shared_defaults(name, env)
        values["standardise"] = not isinstance(env, TabularSettings)
        if name == "paper":
            return Preset(values, Stop(episodes=_PAPER_EPISODES))
        if name == "smoke":
            return Preset(values | _SMOKE, Stop(episodes=24))
        values |= {"minibatch": 256, "lr": 1e-3}
        if env.name == "lock":
            return Preset(values, Stop(episodes=_PAPER_EPISODES, env_steps=40_000_000))
        values |= {"image_size": 28, "batch_episodes": 50, "gae_lambda": 0.95}
        if getattr(env, "simulator", None) is False:
            values |= _NO_SIMULATOR
        return Preset(values, Stop(env_steps=600_000))

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` for what the target cannot offer."""
        super().check(env)
        if self.pretraining_episodes and not getattr(env, "randomisable", False):
            raise InputError(
                f"algo.pretraining_episodes is {self.pretraining_episodes}, but only the bundled "
                f"targets can be randomised, not {env.name}. Set it to 0."
            )
        if self.epopt < 1 and not self.pretraining_episodes:
            raise InputError(
                f"algo.epopt is {self.epopt}, but it acts on pretraining alone, and there is "
                "none. Set algo.pretraining_episodes, or leave algo.epopt at 1."
            )
        if self.solved_evaluations and not isinstance(env, TabularSettings):
            raise InputError(
                f"algo.solved_evaluations is {self.solved_evaluations}, but the robust policy's "
                f"value in {env.name} is unknown, so no score counts as solved. Leave it out."
            )
