"""What the student and its augmentation read of the representation that holds them."""

from typing import Protocol

from torch import Tensor

from blockrl.algorithms.pasf_grounded.perception.states import AlignedStates
from blockrl.algorithms.pasf_grounded.segmentation.finder import ObjectFinder
from blockrl.algorithms.pasf_grounded.segmentation.matte import Matte
from blockrl.algorithms.pasf_grounded.segmentation.still_matte import StillMatte


class Labelled(Protocol):
    """Aligned states with their segmentation and labels, as `GroundedRepresentation` has them."""

    states: AlignedStates
    matte: Matte | StillMatte
    finder: ObjectFinder

    def labels(self, states: Tensor) -> Tensor:
        """Return the states' latents, as the teacher sees them."""

    def state_probs(self, states: Tensor) -> Tensor:
        """Return how often the student sees each."""
