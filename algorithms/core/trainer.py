"""The work of a learner actor, with no Ray in it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from blockrl.algorithms.core.policy import Policy, Snapshot
from blockrl.algorithms.core.settings import AlgoSettings
from blockrl.algorithms.core.state import Stateful
from blockrl.algorithms.core.streams import Key, seed_of, stream
from blockrl.envs.errors import InputError

S = TypeVar("S", bound=AlgoSettings)
F = TypeVar("F")
P = ParamSpec("P")
R = TypeVar("R")
Rows = TypeVar("Rows", bound=Any)

_REMEDY = "Lower the learning rate, and check that observations and rewards are finite."


class DivergedError(RuntimeError):
    """A loss or a weight is no longer a finite number."""


class LearnerCall(Generic[R]):
    """A method of the trainer or of one of its parts, with its arguments."""

    def __init__(
        self, method: Callable[Concatenate[Any, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        *_, self.owner, self.name = method.__qualname__.split(".")
        self.args, self.kwargs = args, kwargs

    def on(self, candidates: Sequence[object]) -> R:
        """Call the one that is of the method's class."""
        for candidate in candidates:
            if any(base.__name__ == self.owner for base in type(candidate).__mro__):
                method: Callable[..., R] = getattr(candidate, self.name)
                return method(*self.args, **self.kwargs)
        raise InputError(f"The method calls {self.owner}.{self.name}, but has no {self.owner}.")


class Trainer(Stateful, Generic[S, F]):
    """Owns a method's `policy`, buffers and optimisers. It knows a task by its `task_spec` alone.

    Its public attributes are saved in checkpoints. Before each call the random streams are set
    from the call's key, so none needs saving: `rng` and torch's global generator give the same
    numbers on every rank, and `noise`, on the learner's device, gives each rank its own.

    Data-parallel ranks all get the same calls and hold the same buffers. Each takes its `share`
    of a batch, and `optimize` averages their gradients.
    """

    policy: Policy

    def __init__(self, settings: S, task_spec: F, device: torch.device) -> None:
        self.settings = settings
        self.task_spec = task_spec
        self.device = device
        self.rank, self.ranks = 0, 1
        self.updates = 0
        """Gradient steps in this process, for timing."""
        self.rng = stream(())
        self.noise = torch.Generator("cpu" if device.type == "meta" else device)
        super().__init__()

    @property
    def parts(self) -> Sequence[object]:
        """What a `LearnerCall` may reach besides the trainer."""
        return ()

    def snapshot(self) -> Snapshot:
        """Return the current policy, unless it is no longer fit to act or to be saved."""
        snapshot = self.policy.snapshot()
        for name, weights in snapshot.weights.items():
            if np.isnan(weights).any():
                raise DivergedError(f"The weights {name} became NaN. {_REMEDY}")
        return snapshot

    def adopt(self, state: dict[str, Any]) -> None:
        """Start from another run's weights."""
        super().adopt(state)

    def call(self, key: Key, call: LearnerCall[R]) -> R:
        """Run a method on the streams that `key` names, and stop if a `loss/…` is not finite."""
        self.rng = stream(key)
        self.noise.manual_seed(seed_of((*key, "noise", self.rank)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed_of((*key, "torch")))
            result = call.on([self, *self.parts])
        for metric, value in result.items() if isinstance(result, dict) else ():
            if str(metric).startswith("loss/") and not math.isfinite(value):
                raise DivergedError(f"{metric} became {value}. {_REMEDY}")
        return result

    def share(self, batch: Rows) -> Rows:
        """Return this rank's rows of a batch that every rank has drawn alike."""
        if self.ranks == 1 or len(batch) < self.ranks:
            return batch
        rows: Rows = batch[self.rank :: self.ranks]
        return rows

    def optimize(
        self, optimizer: torch.optim.Optimizer, loss: Tensor, clip: float | None = None
    ) -> None:
        """Take one step on `loss`, for the optimiser's parameters alone."""
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        optimizer.zero_grad()
        torch.autograd.backward(loss, inputs=parameters)
        self.average([p.grad for p in parameters if p.grad is not None])
        if clip is not None:
            torch.nn.utils.clip_grad_norm_(parameters, clip, foreach=self.device.type != "meta")
        optimizer.step()
        self.updates += 1

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks."""
        if self.ranks == 1:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        flat /= self.ranks
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))
