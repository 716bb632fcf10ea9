"""The learner actor."""

import gc
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from blockrl.algorithms.core.arithmetic import Arithmetic, processor_of
from blockrl.algorithms.core.packing import Bytes, Packed, Unpacker, chunk_names
from blockrl.algorithms.core.rllib.private import QuietLearner
from blockrl.algorithms.core.state import allowing_gaps
from blockrl.algorithms.core.streams import Key
from blockrl.algorithms.core.trainer import LearnerCall, Trainer
from blockrl.algorithms.kernels import library
from blockrl.algorithms.registry import find_algorithm

_TRAINER = "trainer"


class MethodLearner(QuietLearner, TorchLearner):
    """Hosts a method's trainer on the learner's device, and moves its state in and out."""

    trainer: Trainer[Any, Any] | None = None

    def start(self, task_spec: Any) -> None:
        """Make a new trainer, which knows the task by this spec alone."""
        problem = self.config.problem()
        method = find_algorithm(problem.algo.name).method()
        torch.set_num_threads(self.config.learner_threads)
        self.trainer = None
        gc.collect()  # Free the buffers of an earlier trainer, or of this process's last trial.
        self.trainer = method.new_trainer(problem.algo, task_spec, problem.seed, self.device)
        if self.config.num_learners > 1:
            self.trainer.rank, self.trainer.ranks = dist.get_rank(), dist.get_world_size()

    def call(self, key: Key, call: LearnerCall[Any]) -> Any:
        """Call one of the trainer's methods."""
        with self._kernels_as_chosen():
            return self._started().call(key, call)

    def arithmetic(self) -> Arithmetic:
        """Return what decides this learner's rounding, beside the spec."""
        suits = self.config.problem().algo.kind == "goal" and self.device.type == "cpu"
        kernels = suits and self.config.cpu_kernels and library.is_available()
        return Arithmetic(processor_of(self.device), kernels)

    def pack(self) -> dict[str, Any]:
        """Cut the trainer's state into chunks, and return its manifest."""
        self._packed = Packed(self._started().state_dict())
        return self._packed.manifest

    def read_chunks(self, names: Sequence[str]) -> dict[str, Bytes]:
        """Return some chunks of the state last packed."""
        return {name: self._packed.chunk(name) for name in names}

    def drop_chunks(self) -> None:
        """Let go of the state last packed."""
        del self._packed

    def begin_restore(self, manifest: dict[str, Any]) -> None:
        """Get ready for a saved state's chunks."""
        self._unpacker = Unpacker(manifest)

    def write_chunks(self, chunks: Mapping[str, Any]) -> None:
        """Take some chunks of a saved state."""
        for name, data in chunks.items():
            self._unpacker.put(name, data)

    def finish_restore(self) -> None:
        """Replace the trainer by one in the saved state."""
        state, whole = self._unpacker.state(), self._unpacker.whole
        del self._unpacker
        self.start(self._started().task_spec)
        with allowing_gaps(not whole):
            self._started().load_state_dict(state)

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        """Return RLlib's state and, unless only weights are asked for, the trainer's."""
        if self.trainer and self.wants(COMPONENT_RL_MODULE, components, not_components):
            self.module[DEFAULT_MODULE_ID].set_state(vars(self.trainer.snapshot()))
        state: dict[str, Any] = super().get_state(
            components, not_components=not_components, **kwargs
        )
        if self.trainer and self.wants(_TRAINER, components, not_components):
            manifest = self.pack()
            chunks = self.read_chunks(chunk_names(manifest))
            self.drop_chunks()
            copies = {name: data.copy() for name, data in chunks.items()}
            state[_TRAINER] = {"manifest": manifest, "chunks": copies}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Take over what `get_state` returned."""
        super().set_state(state)
        if _TRAINER in state:
            self.begin_restore(state[_TRAINER]["manifest"])
            self.write_chunks(state[_TRAINER]["chunks"])
            self.finish_restore()

    def configure_optimizers(self) -> None:
        """Make none: the trainer has its own."""

    def compute_loss_for_module(self, **kwargs: Any) -> Any:
        """Refuse: a trainer loops over its own gradient steps."""
        raise NotImplementedError("blockrl's learners train through Algorithm.train().")

    def _kernels_as_chosen(self) -> AbstractContextManager[Any]:
        if self.config.cpu_kernels:
            return nullcontext()
        return patch.dict(os.environ, {library.SWITCH: "0"})

    def _started(self) -> Trainer[Any, Any]:
        if self.trainer is None:
            raise RuntimeError("The learner has not been given its task's spec.")
        return self.trainer
