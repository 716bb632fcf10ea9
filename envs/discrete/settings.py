"""The settings that the bundled discrete targets share."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, NonNegativeInt

from blockrl.envs.common.settings import EnvSettings, Kind


def _check_eta(eta: float) -> float:
    if not 0 <= eta <= 0.5:
        raise ValueError(
            f"must be from 0 to 0.5, got {eta}. The methods rely on the requested action being "
            "the likeliest one. For a target that slips on one step in ten, use 0.1."
        )
    return eta


Eta = Annotated[float, AfterValidator(_check_eta)]


class TabularSettings(EnvSettings):
    """A target whose exact dynamics are known, so that it can be scored exactly."""

    kind: ClassVar[Kind] = "discrete"
    randomisable: ClassVar[bool] = True

    eta: Eta = 0.1
    """The chance that a random action replaces the requested one, from 0 to 0.5."""
    instance: NonNegativeInt | None = None
    """Draws all that is random about the target itself. Left out: the run's seed."""

    def seeded(self, seed: int) -> Self:
        """Return a copy whose instance is set."""
        return self if self.instance is not None else self.model_copy(update={"instance": seed})
