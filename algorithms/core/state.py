"""Checkpoints with no code of their own: an object's state is its public attributes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_VALUES = (Tensor, np.ndarray, np.number, bool, int, float, str, list, dict)
_GAPS_ALLOWED = ContextVar("gaps_allowed", default=False)


@contextmanager
def allowing_gaps(allowed: bool) -> Iterator[None]:
    """Let attributes that a state lacks keep their first values. Older checkpoints omit some."""
    token = _GAPS_ALLOWED.set(allowed)
    try:
        yield
    finally:
        _GAPS_ALLOWED.reset(token)


class Stateful:
    """Saves the public attributes that are set after its `__init__` has run.

    Those may be modules, optimisers, anything else with `state_dict` and `load_state_dict`,
    tensors, arrays, plain values, and lists or dicts of the last three. A name that starts with an
    underscore is not saved.
    """

    def __init__(self) -> None:
        self._given = set(vars(self))

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs. Large arrays are views, and are stored in chunks."""
        state: dict[str, Any] = {}
        for name, value in vars(self).items():
            if name.startswith("_") or name in self._given:
                continue
            if isinstance(value, torch.optim.Optimizer):  # Without options: they follow the device.
                state[name] = {str(at): kept for at, kept in value.state_dict()["state"].items()}
            elif hasattr(value, "state_dict"):
                state[name] = dict(value.state_dict())
            elif isinstance(value, _VALUES):
                state[name] = value
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state, in a new object. Its tensors are on the CPU."""
        for name, saved in state.items():
            own = getattr(self, name, None)
            if isinstance(own, torch.optim.Optimizer):
                moments = {
                    int(at): {key: value.clone() for key, value in kept.items()}
                    for at, kept in saved.items()
                }
                own.load_state_dict({**own.state_dict(), "state": moments})
            elif own is not None and hasattr(own, "load_state_dict"):
                own.load_state_dict(saved)
            elif isinstance(own, Tensor) and own.shape == saved.shape:
                own.detach().copy_(saved)
            else:
                setattr(self, name, saved.to(own.device) if isinstance(own, Tensor) else saved)

    def adopt(self, state: dict[str, Any]) -> None:
        """Take the weights of those networks in another run's state that have the same shapes."""
        for name, own in vars(self).items():
            if name.startswith("_") or name in self._given:
                continue
            if isinstance(own, Stateful):
                own.adopt(state.get(name, {}))
            elif isinstance(own, nn.Module) and _shapes(own.state_dict()) == _shapes(
                state.get(name)
            ):
                own.load_state_dict(state[name])


def _shapes(weights: dict[str, Tensor] | None) -> dict[str, torch.Size] | None:
    return None if weights is None else {name: tensor.shape for name, tensor in weights.items()}
