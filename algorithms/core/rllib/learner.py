"""The learner: RLlib's modules, optimisers and hooks, round a method's trainer."""

import gc
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from ray.rllib.core import COMPONENT_OPTIMIZER
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.policy.policy import PolicySpec
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor
from torch.optim import Optimizer

from blockrl.algorithms.core import hooks
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.rllib.module import LossModule
from blockrl.algorithms.core.rllib.references import fetched
from blockrl.algorithms.core.state.packing import Bytes, Packed, Unpacker, chunk_names
from blockrl.algorithms.core.streams import Key
from blockrl.algorithms.core.trainer import LearnerCall, Trainer
from blockrl.algorithms.core.updates import objective as plain
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Gradients, Objective, Terms
from blockrl.envs.common.errors import InputError

_TRAINER = "trainer"


class MethodLearner(TorchLearner):
    """Has a module for each of a method's gradient losses, and the replay buffers on its device.

    A call to an actor costs more than a small gradient step, so the learner takes a whole round of
    steps in one call. Each goes through `forward_train`, `compute_loss_for_module`,
    `compute_gradients`, `postprocess_gradients_for_module` and `apply_gradients`.
    """

    trainer: Trainer[Any, Any]

    def __init__(self, *, config: Any, module_spec: Any = None, **_: Any) -> None:
        super().__init__(config=config, module_spec=SimpleNamespace(build=self._build_modules))
        self._task_spec = getattr(module_spec, "task_spec", None)
        self._stages = _Stages(self)

    def build(self) -> None:
        """Make the trainer, its modules and their optimisers."""
        # RLlib would wrap the modules for DDP, which suits one backward pass. A method has several.
        with patch.object(self.config, "num_learners", min(self.config.num_learners, 1)):
            super().build()
        self._take_rank()

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """Register the method's own optimiser, which has its rates."""
        optimizer = self.module[module_id].optimizer
        weights = plain.weights_of(optimizer)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=weights)

    def rl_module_is_compatible(self, module: LossModule) -> bool:
        """Return whether it has anything to train yet."""
        return module.optimizer is not None

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> Tensor:
        """Return the method's loss. Its terms become the `loss/…` columns."""
        loss: Tensor
        loss, self._stages.terms = self.module[module_id].objective.loss(batch, fwd_out)
        return loss

    def compute_gradients(self, loss_per_module: dict[str, Tensor], **kwargs: Any) -> Gradients:
        """Return the gradients of the weights that the module's optimisers train."""
        ((module_id, loss),) = loss_per_module.items()
        return plain.gradients_of(loss, plain.weights_of(*self.optimizers_of(module_id)))

    def postprocess_gradients(self, gradients_dict: Gradients) -> Gradients:
        """Return those of the one module that is being trained, after its own hook."""
        module_id = self._stages.module_id
        processed: Gradients = self.postprocess_gradients_for_module(
            module_id=module_id, config=self.config, module_gradients_dict=gradients_dict
        )
        return processed

    def postprocess_gradients_for_module(
        self, *, module_id: str, config: Any = None, module_gradients_dict: Gradients
    ) -> Gradients:
        """Return them clipped, if the method clips them."""
        return plain.clipped(module_gradients_dict, self.module[module_id].objective.clip)

    def apply_gradients(self, gradients_dict: Gradients) -> None:
        """Step the optimisers of the module that is being trained."""
        plain.descend(self.optimizers_of(self._stages.module_id), gradients_dict)

    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse, since a method draws its own batches."""
        raise InputError("This learner draws from its own buffers. Call Algorithm.train().")

    def optimizers_of(self, module_id: str) -> list[Optimizer]:
        """Return those that are registered for a module."""
        return [optimizer for _, optimizer in self.get_optimizers_for_module(module_id)]

    def call(self, key: Key, call: LearnerCall[Any], env_steps: int) -> Any:
        """Call one of the trainer's methods, when the run has taken so many steps."""
        call.args, call.kwargs = fetched((call.args, call.kwargs))
        stages = self._stages
        stages.module_id, stages.timesteps = "", {NUM_ENV_STEPS_SAMPLED_LIFETIME: env_steps}
        answer = self.trainer.call(key, call)
        if stages.module_id:
            self.after_gradient_based_update(timesteps=stages.timesteps)
        if (module := self.module[POLICY]).policy is not self.trainer.policy:
            module.policy = self.trainer.policy
        return answer

    def bind(self, module_id: str, optimizer: Optimizer | None) -> None:
        """Give a loss a new module and new optimisers, as when a method fits a new network."""
        if module_id in self.module:
            self.remove_module(module_id)
        self.module.add_module(module_id, self._new_module(module_id, optimizer))
        if optimizer:
            self.configure_optimizers_for_module(module_id=module_id, config=self.config)

    def pack(self) -> dict[str, Any]:
        """Cut the trainer's state into chunks, and return its manifest."""
        self._packed = Packed(self.trainer.state_dict())
        return self._packed.manifest

    def read_chunks(self, names: Sequence[str]) -> dict[str, Bytes]:
        """Return some chunks of the state last packed."""
        return {name: self._packed.chunk(name) for name in names}

    def drop_chunks(self) -> None:
        """Let go of the state last packed."""
        del self._packed

    def begin_restore(self, manifest: dict[str, Any]) -> None:
        """Get ready for a saved state's chunks."""
        self._manifest, self._unpacker = manifest, Unpacker(manifest)

    def write_chunks(self, chunks: Mapping[str, Any]) -> None:
        """Take some chunks of a saved state."""
        for name, data in chunks.items():
            self._unpacker.put(name, data)

    def finish_restore(self) -> None:
        """Replace the trainer by one in the saved state."""
        state = self._unpacker.state()
        for module_id in list(self.module.keys()):
            self.remove_module(module_id)
        del self._unpacker, self.trainer
        self._start_trainer()
        self._take_rank()
        self.trainer.load_state_dict(hooks.migrate_state(state, self.trainer, self._manifest))
        for module_id, optimizer in self._first_optimizers.items():
            self.module.add_module(module_id, self._new_module(module_id, optimizer))
        self.configure_optimizers()

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        """Return RLlib's state and, unless only some components are asked for, the trainer's."""
        state: dict[str, Any] = super().get_state(
            components, not_components=not_components, **kwargs
        )
        for name, saved in list(state.get(COMPONENT_OPTIMIZER, {}).items()):
            # The trainer saves its own, and one that lasts for a single fit is no state.
            own = self._first_optimizers.get(saved["module_id"])
            if own is None or own is self.get_optimizer(optimizer_name=name):
                del state[COMPONENT_OPTIMIZER][name]
        if _TRAINER in force_list(components or _TRAINER) and _TRAINER not in force_list(
            not_components
        ):
            manifest = self.pack()
            chunks = self.read_chunks(chunk_names(manifest))
            self.drop_chunks()
            copies = {name: data.copy() for name, data in chunks.items()}
            state[_TRAINER] = {"manifest": manifest, "chunks": copies}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Take over what `get_state` returned."""
        if _TRAINER in state:
            self.begin_restore(state[_TRAINER]["manifest"])
            self.write_chunks(state[_TRAINER]["chunks"])
            self.finish_restore()
        super().set_state(state)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return what rebuilds this learner."""
        return (), {"config": self.config}

    def _build_modules(self) -> MultiRLModule:
        self._start_trainer()
        modules = MultiRLModule(inference_only=False)
        for module_id, optimizer in self._first_optimizers.items():
            modules.add_module(module_id, self._new_module(module_id, optimizer))
        return modules

    def _start_trainer(self) -> None:
        problem = self.config.problem()
        if self._task_spec is None:  # It was built with no algorithm.
            with problem.env.opened() as task:
                self._task_spec = task.task_spec
        torch.set_num_threads(self.config.learner_threads)
        if not problem.algo.stacks:  # Those are small and many, and this takes a fifth of a second.
            gc.collect()  # Free the buffers of an earlier trainer, or of this process's last trial.
        method = find_algorithm(problem.algo.name).method()
        self.trainer = method.new_trainer(problem.algo, self._task_spec, problem.seed, self.device)
        self.trainer.updater.stages = self._stages
        self.trainer.updater.has_compiler &= self.config.may_compile
        self._first_optimizers = {POLICY: None} | self.trainer.optimizers

    def _take_rank(self) -> None:
        if self.config.num_learners > 1:
            self.trainer.rank, self.trainer.ranks = dist.get_rank(), dist.get_world_size()

    def _new_module(self, module_id: str, optimizer: Optimizer | None) -> LossModule:
        module: LossModule = LossModule(inference_only=False, learner_only=True)
        if module_id == POLICY:
            module = self.config.get_default_rl_module_spec().build()
            module.policy = self.trainer.policy
        module.hold(optimizer)
        self.config.policies[module_id] = PolicySpec()
        return module


class _Stages(plain.Stages):
    """Sends each stage of a gradient step through the learner's own hook for it."""

    def __init__(self, learner: MethodLearner) -> None:
        self._learner, self.hosts = learner, (learner,)
        self.module_id = ""
        """Of the loss that this call to the learner last trained."""
        self.timesteps: dict[str, int] = {}
        self.terms: Terms = {}

    def begin(self, objective: Objective) -> list[Optimizer]:
        learner, name = self._learner, self._learner.trainer.name_of(objective.optimizer)
        if name not in learner.module or learner.module[name].optimizer is not objective.optimizer:
            learner.bind(name, objective.optimizer)
        learner.module[name].objective = objective
        if not self.module_id:
            learner.before_gradient_based_update(timesteps=self.timesteps)
        self.module_id = name
        return learner.optimizers_of(name)

    def loss(self, objective: Objective, batch: Batch) -> tuple[Tensor, Terms]:
        self.terms, batches = {}, {self.module_id: batch}
        outputs = self._learner.module.forward_train(batches)
        losses = self._learner.compute_losses(fwd_out=outputs, batch=batches)
        return losses[self.module_id], self.terms

    def gradients(self, objective: Objective, loss: Tensor) -> Gradients:
        return self._learner.compute_gradients({self.module_id: loss})

    def apply(self, objective: Objective, gradients: Gradients) -> None:
        self._learner.apply_gradients(self._learner.postprocess_gradients(gradients))
