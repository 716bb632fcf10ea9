"""Frozen pretrained encoders, each under a linear layer that is learned."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.goal.networks.encoders import Encoder, by_camera
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.layout import ObservationLayout

try:
    import transformers
except ModuleNotFoundError:
    raise InputError(
        "A pretrained encoder needs an extra: pip install 'blockrl[pretrained]'"
    ) from None

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Frozen(Encoder):
    """The head reads every cell of the last features, since pooling would lose where things are."""

    hub_name: ClassVar[str]
    architecture: ClassVar[dict[str, Any]]
    """Spelled out, so that a stored policy loads with no network."""
    cell: ClassVar[int] = 1
    """Images are stretched to a multiple of this."""

    def __init__(self, layout: ObservationLayout, latent_size: int) -> None:
        super().__init__()
        self.side = -(-layout.size // self.cell) * self.cell
        config = transformers.AutoConfig.for_model(**self.architecture)
        self.trunk = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
        self.mean = nn.Buffer(255 * torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.deviation = nn.Buffer(255 * torch.tensor(_IMAGENET_DEVIATION), persistent=False)
        width = self._features(torch.zeros(1, *layout.frame_shape)).shape[1]
        self.head = nn.Sequential(
            nn.LayerNorm(width, elementwise_affine=False), nn.Linear(width, latent_size)
        )

    def forward(self, frames: Tensor) -> Tensor:
        latents: Tensor = self.head(self._features(frames)).float()
        return latents

    def load_pretrained(self, source: str | None) -> None:
        source = source or self.hub_name
        transformers.logging.set_verbosity_error()  # It would list the classifier that we drop.
        try:
            model = transformers.AutoModel.from_pretrained(source, use_safetensors=True)
            self.trunk.load_state_dict(model.state_dict())
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"The weights of {source} do not load: {str(error).splitlines()[0]} Set "
                f"algo.encoder_weights to a folder that holds a copy of {self.hub_name}."
            ) from None

    def train(self, mode: bool = True) -> Self:
        return self  # Batch norm keeps its pretrained statistics.

    @torch.no_grad()
    def _features(self, frames: Tensor) -> Tensor:
        images = ((by_camera(frames).float() - self.mean) / self.deviation).permute(0, 3, 1, 2)
        if images.shape[-1] != self.side:
            images = functional.interpolate(images, self.side, mode="bilinear")
        features: Tensor = self.trunk(images).last_hidden_state
        return features.reshape(frames.shape[0], -1)


class ResNet18(_Frozen):
    """ResNet-18 (He et al., 2016), trained on ImageNet."""

    hub_name = "microsoft/resnet-18"
    architecture = {
        "model_type": "resnet",
        "layer_type": "basic",
        "depths": [2, 2, 2, 2],
        "hidden_sizes": [64, 128, 256, 512],
    }


class DINOv2Small(_Frozen):
    """DINOv2's smallest vision transformer (Oquab et al., 2024)."""

    hub_name = "facebook/dinov2-small"
    architecture = {
        "model_type": "dinov2",
        "hidden_size": 384,
        "num_attention_heads": 6,
        "image_size": 518,
        "patch_size": 14,
    }
    cell = 14
