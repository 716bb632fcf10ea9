"""Small measures that the planner and the pusher share."""

from torch import Tensor

_SHARPNESS = 6
_HORIZON = 0.4


def length(vectors: Tensor) -> Tensor:
    """Return their norms, with the last axis kept. None is quite 0."""
    # ONNX's optimiser would take so small a summand for 0, and drop it.
    return vectors.square().sum(-1, keepdim=True).clamp(min=1e-8).sqrt()


def rectified(places: Tensor, homography: Tensor) -> Tensor:
    """Return places in a picture, […, 2], as seen from straight above. The origin stays."""
    mapped = places @ homography
    return mapped[..., :2] / (1 + mapped[..., 2:]).clamp(min=_HORIZON)


def trust_in(keypoint_std: Tensor, usual: Tensor) -> Tensor:
    """Return the weight of an object's reading. Its heat map widens when the arm hides it."""
    return 1 / (1 + (keypoint_std / usual) ** _SHARPNESS)
