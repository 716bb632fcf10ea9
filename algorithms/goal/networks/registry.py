"""Encoders by name. Listing them imports no torch."""

from typing import TYPE_CHECKING

from blockrl.algorithms.core.registry.plugins import find_plugin, require_subclass
from blockrl.envs.common.loading import load

if TYPE_CHECKING:
    from blockrl.algorithms.goal.networks.encoders import Encoder

ENCODERS = {
    "gaussian": "encoders:GaussianEncoder",
    "normed": "encoders:NormedEncoder",
    "keypoints": "keypoints:KeypointEncoder",
    "spatial-softmax": "spatial_softmax:SpatialSoftmaxEncoder",
    "resnet18": "pretrained:ResNet18",
    "dinov2-small": "pretrained:DINOv2Small",
}


def find_encoder(name: str) -> "type[Encoder]":
    """Return an encoder's class, or raise `InputError`. A plug-in must have been imported."""
    from blockrl.algorithms.goal.networks.encoders import Encoder

    found: type[Encoder] = (
        load(f"blockrl.algorithms.goal.networks.{ENCODERS[name]}")
        if name in ENCODERS
        else find_plugin("encoder", name, "blockrl.encoders", ENCODERS)
    )
    require_subclass(f"The encoder {name}", found, Encoder)
    return found
