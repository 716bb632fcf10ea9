"""The settings of methods that set their own goals, and learn from aligned rollouts."""

from pydantic import Field

from blockrl.algorithms.goal.settings.shared import Alignment, GoalSettings, PositiveCount, Share
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import EnvSettings


class HindsightSettings(GoalSettings):
    """A method whose reward is the distance between latents."""

    aligned_share: Share = 1 / 6
    """The part of an epoch's steps that is aligned. Above 0, the warm-up is all aligned."""
    aligned_length: PositiveCount = 50
    """Steps an aligned sequence, or the horizon if that is shorter."""
    aligned_frames: PositiveCount = 15_000
    """Steps that a domain's aligned buffer holds."""

    skew_power: float = Field(-0.1, le=0)
    """α: a frame is drawn in proportion to its density to this power. 0 is uniform."""
    resampled_goals: Share = 0.5
    """The part of a SAC batch that gets a new goal."""
    future_goals: Share = 0.3
    """The part that gets a later frame of its episode. The rest keeps the rollout's goal."""

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` for settings that contradict each other."""
        super().check(env)
        if self.resampled_goals + self.future_goals > 1 + 1e-9:
            raise InputError(
                f"algo.resampled_goals ({self.resampled_goals}) and algo.future_goals "
                f"({self.future_goals}) are parts of one batch. Lower them to a sum of at most 1."
            )

    def alignment(self) -> Alignment:
        """Return the method's aligned sampling."""
        return Alignment(self.aligned_share, self.aligned_length, self.aligned_frames)
