"""PPO's state as formats 1 and 2 store it: all weights in one vector, and Adam's sums beside it.

That vector holds each layer as [networks, outputs, inputs + 1], with the bias last, and then any
trunk. The critic is the second network, padded to the actor's outputs.
"""

from typing import Any

import torch
from torch import Tensor, nn

from blockrl.algorithms.core.updates.objective import weights_of
from blockrl.algorithms.ppo.trainer import PPOTrainer

_BETAS = 0.9, 0.999


def unflattened_state(state: dict[str, Any], trainer: PPOTrainer) -> dict[str, Any]:
    """Return it as today's. It has the shapes of a new `trainer`."""
    new, networks, novelty = trainer.state_dict(), trainer.networks, trainer.novelty
    heads, trunk = [networks.actor.layers, networks.critic], networks.actor.trunk
    weights = _unflattened(state["networks"]["weights"], heads, trunk)
    new["networks"] |= {name: weights[weight] for name, weight in networks.named_parameters()}
    new["optimizer"] = _adam_state(state["networks"], trainer.optimizer, heads, trunk)
    new["moments"] = state.get("moments", new["moments"])
    if novelty is not None:
        old, predictor = state["novelty"], [novelty.predictor]
        weights = _unflattened(old["fixed"], [novelty.fixed])
        weights |= _unflattened(old["predictor"]["weights"], predictor)
        new["novelty"] = {name: weights[weight] for name, weight in novelty.named_parameters()}
        new["novelty"] |= {
            name: torch.as_tensor(old[name]) for name in ("seen", "mean", "variance")
        }
        new["rnd_optimizer"] = _adam_state(old["predictor"], trainer.rnd_optimizer, predictor)
    return new


def _unflattened(
    flat: Tensor, networks: list[nn.ModuleList], trunk: nn.Module | None = None
) -> dict[Tensor, Tensor]:
    """Return the part of the vector that stands for each weight."""
    parts: dict[Tensor, Tensor] = {}
    for layers in zip(*networks, strict=True):
        outputs, inputs = layers[0].weight.shape
        both, flat = flat.tensor_split([len(layers) * outputs * (inputs + 1)])
        for layer, own in zip(layers, both.view(len(layers), outputs, -1), strict=True):
            rows = own[: layer.out_features]
            parts |= {layer.weight: rows[:, :-1], layer.bias: rows[:, -1]}
    for weight in trunk.parameters() if trunk else ():
        own, flat = flat.tensor_split([weight.numel()])
        parts[weight] = own.view(weight.shape)
    return parts


def _adam_state(old: dict[str, Any], optimizer: Any, *networks: Any) -> dict[str, Any]:
    means, squares = (
        _unflattened((1 - beta) * sums, *networks)
        for beta, sums in zip(_BETAS, old["moments"], strict=True)
    )
    return {
        str(at): {
            "step": torch.tensor(float(old["steps"])),
            "exp_avg": means[weight].contiguous(),
            "exp_avg_sq": squares[weight].contiguous(),
        }
        for at, weight in enumerate(weights_of(optimizer))
    }
