"""The gradients of `SAC.loss`, written out, on the kernels. `kernels/sac.c` has the formulas."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from blockrl.algorithms.goal.networks import LOG_STD_RANGE
from blockrl.algorithms.goal.sac import SAC, Terms
from blockrl.algorithms.kernels.library import bind, new_grad, run
from blockrl.algorithms.kernels.perceptron import Layers, SparsePasses, copying, matrix

_TERMS = ("loss/critic", "loss/actor", "sac/entropy", "sac/temperature")


class SACGradients:
    """Fills the `grad` of SAC's weights, for batches of so many `rows`."""

    def __init__(self, sac: SAC, discount: float, rows: int) -> None:
        weights = list(sac.actor.layers.parameters()), list(sac.critic.parameters())
        grads = [[new_grad(weight) for weight in part] for part in weights]
        log_temperature = sac.log_temperature
        size, axes = sac.actor.state_size, len(weights[0][-1]) // 2

        # Three blocks of rows: the next step, the actor's action at this one, and the stored one.
        inputs = matrix(3 * rows, size + axes + 1).fill_(1)
        states, actions = inputs[:, :size], inputs[:, size:-1]
        actor = SparsePasses(_layers(weights[0]), states[: 2 * rows], _layers(grads[0]))
        steered = slice(size, size + axes)
        critic = SparsePasses(_twins(weights[1]), inputs[rows:], _twins(grads[1]), steered)
        target = SparsePasses(_twins(list(sac.target.parameters())), inputs[:rows])
        self._states, self._actions = states[: 2 * rows].unflatten(0, (2, rows)), actions[-rows:]
        self._rewards, self._normal = torch.zeros(rows), torch.zeros(2, rows, axes)
        log_densities, terms = torch.zeros(2 * rows), torch.zeros(len(_TERMS))
        self._terms = dict(zip(_TERMS, terms, strict=True))

        both = actor.outputs, self._normal, *LOG_STD_RANGE, actions, actions.stride(0)
        now = actor.outputs[0, rows:], self._normal[1], *LOG_STD_RANGE, actions[rows:], both[-1]
        valued = critic.outputs, target.outputs, self._rewards, log_densities, log_temperature
        found = critic.slopes, new_grad(log_temperature), terms
        self._steps = [
            copying(states[rows : 2 * rows], states[-rows:]),
            *actor.forward,
            bind("draw_actions", 2 * rows, axes, *both, log_densities),
            *target.forward,
            *critic.forward,
            bind("critic_slopes", rows, axes, *valued, float(discount), *found),
            *critic.backward,
            bind("actor_slopes", rows, axes, *now, critic.ends, log_temperature, actor.slopes),
            *actor.backward,
        ]

    def __call__(self, states: Tensor, actions: Tensor, rewards: Tensor, noise: Generator) -> Terms:
        """Return the loss's terms, given the next states and then these, [2, batch, numbers]."""
        self._states.copy_(states)
        self._actions.copy_(actions)
        self._rewards.copy_(rewards)
        self._normal.normal_(generator=noise)
        run(self._steps)
        return self._terms


def _layers(tensors: Sequence[Tensor]) -> Layers:
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    return [(weight.data[None], bias.data[None, None]) for weight, bias in pairs]


def _twins(tensors: Sequence[Tensor]) -> Layers:
    pairs = zip(tensors[1::2], tensors[2::2], strict=True)
    return [(tensors[0].data, None), *((weight.data, bias.data.mT) for weight, bias in pairs)]
