"""The work of a learner actor, with no Ray in it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import Optimizer

from blockrl.algorithms.core.cost import Footprint
from blockrl.algorithms.core.policy import Policy, Snapshot
from blockrl.algorithms.core.settings import AlgoSettings, Stop
from blockrl.algorithms.core.state.stateful import Stateful
from blockrl.algorithms.core.streams import Key, seed_of, stream
from blockrl.algorithms.core.updates.arithmetic import Arithmetic, processor_of
from blockrl.algorithms.core.updates.devices import seeded
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective, Terms, weights_of
from blockrl.algorithms.core.updates.updater import Updater
from blockrl.envs.common.errors import InputError

S = TypeVar("S", bound=AlgoSettings)
F = TypeVar("F")
P = ParamSpec("P")
R = TypeVar("R")
Rows = TypeVar("Rows", bound=Any)

_GATHERED_BYTES = 1 << 24
_DRAWN = 8192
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
    of a batch, and every step averages their gradients.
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
        self.updater = Updater(self)
        self._names: WeakKeyDictionary[Optimizer, str] = WeakKeyDictionary()
        self._iteration: Key = ()
        super().__init__()

    @property
    def optimizers(self) -> dict[str, Optimizer]:
        """The newest optimiser of each loss, by its name."""
        return {name: optimizer for optimizer, name in self._names.items()}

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

    def arithmetic(self) -> Arithmetic:
        """Return what decides this learner's rounding, beside the spec."""
        updater = self.updater
        outcomes = dict(updater.compiled), sorted(updater.graphs)
        return Arithmetic(processor_of(self.device), updater.has_compiler, *outcomes)

    def footprint(self, stop: Stop) -> Footprint:
        """Return what a whole run needs. It is asked of a new trainer, on the `meta` device."""
        moments = 2 * sum(weight.nbytes for weight in weights_of(*self.optimizers.values()))
        state = moments + sum(getattr(leaf, "nbytes", 0) for leaf in _leaves(self.state_dict()))
        return Footprint(state, state, state)

    def adopt(self, state: dict[str, Any]) -> None:
        """Start from another run's weights."""
        super().adopt(state)

    def call(self, key: Key, call: LearnerCall[R]) -> R:
        """Run a method on the streams that `key` names, and stop if a `loss/…` is not finite."""
        if key and key[:2] != self._iteration:
            self._iteration = key[:2]
            self.updater.forget()
        self.rng = stream(key)
        self.noise.manual_seed(seed_of((*key, "noise", self.rank)))
        with seeded(self.device, seed_of((*key, "torch"))):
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

    def rows(self, batch_size: int) -> int:
        """Return this rank's part of a batch size. It draws those rows itself, from `noise`."""
        return len(self.share(range(batch_size)))

    def adam(self, *groups: tuple[Iterable[Tensor], float], name: str = "") -> torch.optim.Adam:
        """Return one optimiser for groups of weights, each with its rate. `name` is its loss's."""
        optimizer = torch.optim.Adam(
            [{"params": [w for w in group if w.requires_grad], "lr": lr} for group, lr in groups],
            fused=self.device.type != "meta",
        )
        self.name_of(optimizer, name)
        return optimizer

    def name_of(self, optimizer: Optimizer, name: str = "") -> str:
        """Return the name of an optimiser's loss, which is its `module_id` in RLlib."""
        if optimizer not in self._names:
            self._names[optimizer] = name or ("plugin" if POLICY in self.optimizers else POLICY)
        return self._names[optimizer]

    def optimize(self, optimizer: Optimizer, loss: Tensor, clip: float | None = None) -> None:
        """Take one eager step on `loss`, for the optimiser's parameters alone."""
        self.updater.step(Objective.of(optimizer, lambda: (loss, {}), clip=clip), {})

    def descend(
        self, objective: Objective, data: Batch, orders: Sequence[NDArray[np.intp]], size: int
    ) -> Terms:
        """Take steps on minibatches of `data`, and return the means of the loss's terms.

        Args:
            objective: Is given those as its batches.
            data: A row an example.
            orders: The rows of each epoch. As in RLlib, a short last minibatch wraps round.
            size: Of a minibatch, over all ranks.
        """
        if len(orders[0]) < size:  # Code for so many rows might never be used again.
            objective, size = replace(objective, compilable=False), len(orders[0])
        shape = -(-len(orders[0]) // size), size
        rows = np.concatenate([np.resize(order, shape) for order in orders])
        own = torch.from_numpy(np.ascontiguousarray(self.share(rows.T).T)).to(self.device)
        each = own.shape[1] * sum(column[0].nbytes for column in data.values())
        sums = [
            self.updater.run(objective, len(part), {name: x[part] for name, x in data.items()})
            for part in own.split(max(_GATHERED_BYTES // each, 1))
        ]
        return mean_terms(sums, len(rows))

    def train_on_draws(
        self, objective: Objective, count: int, rows: int, draw: Callable[[int], Batch]
    ) -> dict[str, float]:
        """Take so many steps on batches of `rows`, and return the means of the loss's terms.

        `draw` returns any number of rows. It is asked for several batches at once, which costs
        little more than one does, unless a CUDA graph is to hold the draw too.
        """
        if self.updater.graphed:
            sums = [self.updater.run(replace(objective, draw=lambda: draw(rows)), count, {})]
        else:
            most, sums = max(_DRAWN // rows, 1), []
            for size in (min(most, count - done) for done in range(0, count, most)):
                drawn = {key: x.unflatten(0, (size, rows)) for key, x in draw(size * rows).items()}
                sums.append(self.updater.run(objective, size, drawn))
        return {name: float(x) for name, x in mean_terms(sums, count).items()} if count else {}

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks."""
        if self.ranks == 1:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        flat /= self.ranks
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


def _leaves(state: Any) -> list[Any]:
    if not isinstance(state, dict | list | tuple):
        return [state]
    items = state.values() if isinstance(state, dict) else state
    return [leaf for item in items for leaf in _leaves(item)]


def mean_terms(sums: Sequence[Terms], count: int) -> Terms:
    """Return the means of a loss's terms, given their sums over the parts of `count` steps."""
    return {name: torch.stack([part[name] for part in sums]).sum() / count for name in sums[0]}
