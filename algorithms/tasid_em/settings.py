"""TASID-EM's settings."""

from typing import Any, Literal

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.envs.settings import EnvSettings

Emission = Literal["network", "gaussian"]


class TASIDEMSettings(DiscreteSettings):
    """TASID-EM: filters on the simulator's transitions, and learns only how states look."""

    name: str = "tasid-em"
    """The method."""
    emission: Literal["auto", "network", "gaussian"] = "auto"
    """A shared network, a Gaussian a step and state, or whichever predicts new episodes better."""
    first_episodes: int = Field(8, ge=2, le=100_000)
    """Episodes played blind before the first fit. Every later iteration doubles the total."""
    exploration: float = Field(0.05, ge=0, le=1)
    """The share of uniform actions while collecting."""
    held_out: float = Field(0.25, gt=0, le=0.5)
    """The share of episodes that judge a fit before it learns from them too."""
    memory_mb: float = Field(2000.0, gt=0, le=10_000_000)
    """A fit uses the newest episodes, as many as it can work on in this many megabytes."""
    hidden: int = Field(56, ge=1, le=4096)
    """Units in the network's hidden layer."""
    gradient_steps: int = Field(100, ge=1, le=100_000)
    """Full-batch Adam steps in a fit of the network."""
    refresh_every: int = Field(3, ge=1)
    """Gradient steps between runs of forward-backward."""
    learning_rate: float = Field(0.01, gt=0, le=1)
    """Adam's step size."""
    weight_penalty: float = Field(10.0, ge=0)
    """The network's L2 penalty, times the number of observations. Images get a tenth."""
    gaussian_passes: int = Field(25, ge=1, le=10_000)
    """EM passes in a fit of the Gaussians."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values. No paper has this method, so `paper` only has more data."""
        values: dict[str, Any] = cls.shared_defaults(name, env) | {"image_size": 14}
        if name == "smoke":
            small = {"first_episodes": 4, "gradient_steps": 12, "gaussian_passes": 4}
            return Preset(values | small, Stop(episodes=16))
        episodes = 1024 if env.name == "lock" else 256
        return Preset(values, Stop(episodes=episodes if name == "cpu" else 4 * episodes))
