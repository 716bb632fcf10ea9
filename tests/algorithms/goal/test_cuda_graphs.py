"""The CUDA graphs' code, on a stand-in that replays recorded operations and runs no Python."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from blockrl.algorithms.goal.trainer import GoalTrainer
from tests.algorithms.goal_toys import METHODS, toy_run


class Graph(TorchDispatchMode):
    """Like a real one, it is bound to the memory and the host's numbers that it captured."""

    def __init__(self):
        super().__init__()
        self.operations, self.generators, self.replays = [], [], 0

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert operation != torch.ops.aten._local_scalar_dense.default, "It reads a value back."
        assert "generator" not in kwargs or self.generators, "It draws from an unknown generator."
        results = operation(*args, **kwargs)
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.operations.append((operation, args, kwargs, results))
        return results

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # A real capture computes nothing, and this one has.
            return
        for operation, args, kwargs, results in self.operations:
            fresh = tree_leaves(operation(*args, **kwargs))
            for old, new in zip(tree_leaves(results), fresh, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@pytest.fixture
def graphs(monkeypatch):
    made = []
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: made.append(Graph()) or made[-1])
    monkeypatch.setattr(torch.cuda, "graph", lambda graph: graph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("current_stream", "Stream"):
        monkeypatch.setattr(torch.cuda, name, Mock)
    monkeypatch.setattr(GoalTrainer, "graphed", property(lambda self: self.settings.cuda_graphs))
    return made


@pytest.mark.parametrize("name", METHODS)
def test_replayed_updates_give_the_plain_ones_results(graphs, name, monkeypatch):
    fields = toy_run(name).workers.settings.model_dump()
    counts = {key: 6 for key in fields if key.endswith(("_updates", "_batches"))}

    plain, graphed = (toy_run(name, cuda_graphs=on, **counts) for on in (False, True))
    monkeypatch.setattr("blockrl.algorithms.goal.control.controller._DRAWN", 1)  # As a graph draws.
    rows = [run.step() for run in (plain, graphed)]

    assert graphs and all(graph.replays == 3 for graph in graphs)
    assert graphed.trainer.updates == plain.trainer.updates
    torch.testing.assert_close(*(run.trainer.policy.state_dict() for run in (plain, graphed)))
    for column in (column for column in rows[0] if column.startswith("loss/")):
        assert rows[1][column] == pytest.approx(rows[0][column], rel=1e-5)
