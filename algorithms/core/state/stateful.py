"""Checkpoints with no code of their own: an object's state is its public attributes."""

from typing import Any, ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

from blockrl.algorithms.core.state.packing import unstorable
from blockrl.envs.common.errors import InputError

_OPTIONS = "options"


class Stateful:
    """Saves the public attributes that are set after its `__init__` has run.

    Those may be modules, optimisers, anything else with `state_dict` and `load_state_dict`,
    tensors, arrays, plain values, and lists, tuples, sets, deques or dicts of the last three.
    Any other is an error. A name that starts with an underscore is not saved.
    """

    unsaved: ClassVar[tuple[str, ...]] = ()
    """Public attributes that are no state: they never change, or follow from the others."""

    def __init__(self) -> None:
        self._given = set(vars(self))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Optimizer):
            first = [dict(group) for group in value.param_groups]
            vars(self).setdefault("_first_options", {}).setdefault(name, first)
        super().__setattr__(name, value)

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs. Large arrays are views, and are stored in chunks."""
        state: dict[str, Any] = {}
        for name, value in self._public().items():
            if isinstance(value, Optimizer):
                state[name] = _optimizer_state(value, vars(self)["_first_options"][name])
            elif hasattr(value, "state_dict"):
                state[name] = dict(value.state_dict())
            else:
                state[name] = dict(value) if isinstance(value, dict) else value
                if kind := unstorable(state[name]):
                    raise InputError(
                        f"{type(self).__name__}.{name} holds a {kind}, which a checkpoint cannot "
                        "store. Keep it as tensors, arrays or plain values, or give it "
                        f"`state_dict` and `load_state_dict`. If it never changes, call it _{name}."
                    )
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state, in a new object. Its tensors are on the CPU."""
        if missing := [name for name in self._public() if name not in state]:
            raise InputError(
                f"The checkpoint has no {type(self).__name__}.{missing[0]}. Resume with the code "
                "that saved it, or give the attribute a value in `load_state_dict`."
            )
        for name, saved in state.items():
            own = getattr(self, name, None)
            if isinstance(own, Optimizer):
                _load_optimizer(own, saved)
            elif isinstance(own, nn.Module):
                self._load_network(name, saved)
            elif own is not None and hasattr(own, "load_state_dict"):
                own.load_state_dict(saved)
            elif isinstance(own, Tensor) and isinstance(saved, Tensor):
                if (own.shape, own.dtype) == (saved.shape, saved.dtype):
                    own.detach().copy_(saved)
                else:
                    setattr(self, name, saved.to(own.device))
            elif isinstance(own, dict) and type(own) is not dict and isinstance(saved, dict):
                own.clear()  # A Counter or a defaultdict stays one.
                for key, value in saved.items():
                    own[key] = value
            else:
                setattr(self, name, saved)

    def adopt(self, state: dict[str, Any]) -> None:
        """Take the weights of every network in another run's state, or raise `InputError`."""
        for name, saved in state.items():
            own, where = getattr(self, name, None), f"{type(self).__name__}.{name}"
            if isinstance(own, Stateful):
                own.adopt(saved)
            elif isinstance(own, nn.Module):
                self._load_network(name, saved)
            elif isinstance(own, nn.Parameter) and own.shape == saved.shape:
                own.detach().copy_(saved)
            elif isinstance(own, nn.Parameter) or (own is None and _holds_weights(saved)):
                raise InputError(f"This run has no place for its weights {where}.")

    def _load_network(self, name: str, weights: dict[str, Any]) -> None:
        try:
            getattr(self, name).load_state_dict(weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()
            raise InputError(
                f"The stored weights do not fit {type(self).__name__}.{name}: {cause}"
            ) from None

    def _public(self) -> dict[str, Any]:
        left_out = {*self._given, *self.unsaved}
        return {k: v for k, v in vars(self).items() if k[0] != "_" and k not in left_out}


def _optimizer_state(optimizer: Optimizer, first: list[dict[str, Any]]) -> dict[str, Any]:
    """Return its moments, and the options that training has changed, such as a decayed rate.

    The other options follow the settings and the device of the run that loads them.
    """
    state = {str(at): kept for at, kept in optimizer.state_dict()["state"].items()}
    changed = [
        {
            key: value
            for key, value in group.items()
            if key != "params" and (isinstance(value, Tensor) or value != before.get(key))
        }
        for group, before in zip(optimizer.param_groups, first, strict=False)
    ]
    return state | ({_OPTIONS: changed} if any(changed) else {})


def _load_optimizer(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    moments = {
        int(at): {k: v.clone() if isinstance(v, Tensor) else v for k, v in kept.items()}
        for at, kept in saved.items()
        if at != _OPTIONS
    }
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    for group, changed in zip(optimizer.param_groups, saved.get(_OPTIONS, ()), strict=False):
        group.update(changed)


def _holds_weights(saved: Any) -> bool:
    """Return whether a saved value is a network's state, or a part's that holds one."""
    return isinstance(saved, dict) and any(
        str(key).rpartition(".")[2] == "weight" or _holds_weights(value)
        for key, value in saved.items()
    )
