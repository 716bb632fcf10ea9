"""TASID-EM's settings."""

from typing import Any, Literal, Self

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.discrete.settings import Eta

Emission = Literal["network", "gaussian", "codebook", "tiles"]
EXPLORATION = 0.05


class TASIDEMSettings(DiscreteSettings):
    """TASID-EM: filters on the simulator's transitions, and learns only how states look."""

    name: str = "tasid-em"
    """The method."""
    eta: Eta | Literal["auto"] | None = None  # type: ignore[assignment]
    """How often the target may replace the requested action, or `auto` to estimate that."""
    emission: Literal["auto", "network", "gaussian", "codebook"] = "auto"
    """How states look. `auto` keeps whichever model predicts new episodes best."""
    stop_early: bool | None = None
    """End once the policy can be trusted. Left out: unless `stop` and a number for η are given."""
    mend: bool = True
    """Correct the moves of the table that episodes contradict, and plan on the result."""
    first_episodes: int = Field(8, ge=2, le=100_000)
    """Episodes played blind before the first fit. Every later iteration doubles the total."""
    exploration: float = Field(EXPLORATION, ge=0, le=1)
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
    lr: float = Field(0.01, gt=0, le=1)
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
            return Preset(values | small | {"stop_early": False}, Stop(episodes=16))
        return Preset(values, Stop(episodes=4096 if name == "cpu" else 16_384))

    def budgeted(self, given: bool) -> Self:
        """Return a copy that says whether to stop early."""
        early = not given or self.eta == "auto"
        return self.model_copy(update={"stop_early": early}) if self.stop_early is None else self
