"""The gradients of `SAC.loss`, written out. Small networks spend most of autograd's time in Python.

The actor takes this step and the next in one pass, and the critics take the stored action and the
actor's in one.
"""

import math

import torch
from torch import Generator, Tensor, nn

from blockrl.algorithms.goal.networks import LOG_STD_RANGE
from blockrl.algorithms.goal.sac import SAC, Terms

Layers = list[tuple[Tensor, Tensor | None]]
"""Each layer's weight, [networks, outputs, inputs], and any bias, [networks, 1, outputs]."""

_through_relu = torch.ops.aten.threshold_backward.grad_input


class SACGradients:
    """Fills the `grad` of SAC's weights. The products of its hidden layers are in `dtype`."""

    def __init__(self, sac: SAC, discount: float, dtype: torch.dtype) -> None:
        self._sac, self._discount, self._dtype = sac, discount, dtype
        linear = [layer for layer in sac.actor.layers if isinstance(layer, nn.Linear)]
        self._actor: Layers = [(at.weight.data[None], at.bias.data[None, None]) for at in linear]
        self._critic, self._target = (
            _twin_layers([tensor.data for tensor in twins.tensors])
            for twins in (sac.critic, sac.target)
        )
        self.weights = [*sac.actor.parameters(), *sac.critic.parameters(), sac.log_temperature]

    @torch.no_grad()
    def __call__(self, states: Tensor, actions: Tensor, rewards: Tensor, noise: Generator) -> Terms:
        """Return the loss's terms, given the next states and then these, [2, batch, numbers]."""
        sac, (rows, axes) = self._sac, actions.shape
        normal = torch.randn((2, rows, axes), generator=noise, device=actions.device)
        temperature = sac.log_temperature.exp()

        actor, critic, target = map(self._cast, (self._actor, self._critic, self._target))
        acting = _forward(actor, states.view(1, 2 * rows, -1))
        mean, unclamped = acting.pop().view(2, rows, -1).split(axes, dim=-1)
        log_std = unclamped.clamp(*LOG_STD_RANGE)
        spread = log_std.exp().mul_(normal)
        raw = mean + spread
        drawn = raw.tanh()
        squash = nn.functional.softplus(-2 * raw).add_(raw).mul_(2).sub_(log_std)
        log_density = squash.addcmul_(normal, normal, value=-0.5).sum(-1)
        log_density -= axes * (0.5 * math.log(2 * math.pi) + 2 * math.log(2))

        # Three blocks of rows: the next step, the actor's action at this one, and the stored one.
        seen = torch.cat([states, states[1:]]), torch.cat([drawn, actions[None]])
        inputs = torch.cat([*seen, states.new_ones(3, rows, 1)], dim=-1).view(1, 3 * rows, -1)
        soft = _forward(target, inputs[:, :rows])[-1].amin(0).view(-1)
        soft.addcmul_(log_density[0], temperature, value=-1)
        valuing = _forward(critic, inputs[:, rows:])
        values, stored = valuing.pop().squeeze(-1).split(rows, dim=1)
        errors = stored - torch.add(rewards, soft, alpha=self._discount)
        value = values.amin(0)
        lower = (values == value).float()
        slopes = torch.cat([lower / -lower.sum(0), 2 * errors], dim=1).div_(rows)
        critic_grads, first = _backward(critic, valuing, slopes[..., None], slice(rows, None))

        to_actions = torch.bmm(first[:, :rows], critic[0][0])[..., -1 - axes : -1].float().sum(0)
        weight = temperature / rows
        to_mean = (to_actions * (1 - drawn[1].square())).addcmul_(drawn[1], weight, value=2)
        to_log_std = (to_mean * spread[1]).sub_(weight).mul_(log_std[1] == unclamped[1])
        to_outputs = torch.cat([to_mean, to_log_std], dim=-1)[None]
        actor_grads, _ = _backward(actor, [x[:, rows:] for x in acting], to_outputs, slice(None))

        entropy = -log_density[1].mean()
        for own, grad in zip(
            self.weights, [*actor_grads, *critic_grads, entropy + axes], strict=True
        ):
            own.grad = grad.float().view(own.shape)
        return {
            "loss/critic": 2 * errors.square().mean(),
            "loss/actor": -temperature * entropy - value.mean(),
            "sac/entropy": entropy,
            "sac/temperature": temperature,
        }

    def _cast(self, layers: Layers) -> Layers:
        """The last layer stays float32, in which nearby actions' values still differ."""
        dtype = self._dtype
        hidden = [(w.to(dtype), None if b is None else b.to(dtype)) for w, b in layers[:-1]]
        return [*hidden, layers[-1]]


def _twin_layers(tensors: list[Tensor]) -> Layers:
    return [(tensors[0], None), *zip(tensors[1::2], [b.mT for b in tensors[2::2]], strict=True)]


def _forward(layers: Layers, inputs: Tensor) -> list[Tensor]:
    """Return each layer's inputs, and then the outputs."""
    seen: list[Tensor] = []
    hidden = inputs.to(layers[0][0].dtype).expand(len(layers[0][0]), -1, -1)
    for weight, bias in layers:
        seen.append(hidden.relu_() if seen else hidden)
        hidden = torch.bmm(hidden.to(weight.dtype), weight.mT)
        if bias is not None:
            hidden += bias
    return [*seen, hidden]


def _backward(
    layers: Layers, seen: list[Tensor], slopes: Tensor, learning: slice
) -> tuple[list[Tensor], Tensor]:
    """Return the weights' gradients from the `learning` rows, and that at the first layer's end."""
    grads: list[Tensor] = []
    slopes = slopes.to(seen[0].dtype)
    for index in reversed(range(len(layers))):
        (weight, bias), own = layers[index], slopes[:, learning]
        grads[:0] = [torch.bmm(own.mT, seen[index][:, learning])]
        if bias is not None:
            grads.insert(1, own.sum(1))
        if index:
            weight = weight.to(slopes.dtype)
            slopes = slopes * weight if weight.shape[1] == 1 else torch.bmm(slopes, weight)
            _through_relu(slopes, seen[index], 0, grad_input=slopes)
    return grads, slopes
