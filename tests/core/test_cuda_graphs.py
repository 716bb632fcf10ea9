"""What a CUDA graph holds is a recorded update. A CPU replays the same record, with no Python."""

import numpy as np
import pytest
import torch

from blockrl.algorithms.core import trainer
from blockrl.algorithms.core.updates import stacks
from blockrl.algorithms.core.updates.graphs import Graph
from blockrl.algorithms.core.updates.lockstep import in_lockstep
from tests.algorithms.discrete.test_stacks import runs
from tests.algorithms.goal_toys import toy_run
from tests.core.test_compiling import LOSSES, growing, short_run, weights


def graphed(run):
    run.trainer.updater.has_graphs = True
    return run


@pytest.mark.parametrize("name", LOSSES)
def test_replayed_updates_give_the_eager_ones_results(name, monkeypatch):
    monkeypatch.setattr(trainer, "_DRAWN", 1)  # A graph draws one batch at a time.
    eager, replayed = short_run(name), graphed(short_run(name))

    rows = [run.step() for run in (eager, replayed)]

    arithmetic = replayed.trainer.arithmetic()
    assert set(arithmetic.graphed) >= LOSSES[name] and not arithmetic.compiled
    for column in (column for column in rows[0] if column.startswith("loss/")):
        assert rows[1][column] == pytest.approx(rows[0][column], rel=1e-3, abs=1e-5), column
    if not eager.workers.settings.stacks:  # A stack's Adam is not the fused one.
        np.testing.assert_equal(weights(replayed), weights(eager))


@pytest.mark.parametrize("algo", ["ppo-rnd", "tasid"])
def test_a_graphs_stack_has_one_size_so_trials_end_as_they_would_alone(algo, monkeypatch):
    monkeypatch.setattr(stacks, "GPU_STACK", 2)
    stacks._graph_of.cache_clear()
    alone, stacked = ([graphed(run) for run in runs(algo, compile=False)] for _ in range(2))

    assert in_lockstep([run.finish for run in stacked]) == [run.finish() for run in alone]

    assert stacks._graph_of.cache_info().hits
    stacks._graph_of.cache_clear()
    for one, other in zip(alone, stacked, strict=True):
        np.testing.assert_equal(weights(one), weights(other))


def test_compiled_code_can_be_what_a_graph_holds(any_compiler):
    plain, both = (graphed(short_run("pasf", compile=on)) for on in (False, True))

    rows = [run.step() for run in (plain, both)]

    assert both.trainer.arithmetic().compiled["vae"] is True
    assert rows[1]["loss/critic"] == pytest.approx(rows[0]["loss/critic"], rel=0.02)


def test_a_graph_takes_longer_and_shorter_rounds_in_order():
    seen = []
    graph = Graph(lambda batch: seen.append(int(batch[0])) or batch[0])

    for steps in ([1, 2], [3, 4, 5], [6]):
        graph.load([torch.tensor(steps)], torch.tensor(100))
        for _ in steps:
            graph.replay()
        assert graph.total == 100 + sum(steps)

    assert seen == [1, 2, 3, 4, 5, 6]


def on_two_devices(trainer, weight):
    return lambda: weight.sum() + 0 * torch.ones(2, device="meta").dim()


@pytest.mark.parametrize(
    ("make_loss", "cause"), [(growing, "its Python changes"), (on_two_devices, "of the CPU's")]
)
def test_a_loss_that_no_graph_can_hold_runs_eagerly_and_says_why(make_loss, cause):
    trainer, weight = graphed(toy_run("pasf")).trainer, torch.nn.Parameter(torch.ones(3))
    term = make_loss(trainer, weight)

    trainer.fit(trainer.adam(([weight], 0.1)), lambda: (term(), {}), 10)

    assert cause in trainer.arithmetic().compiled["plugin"] and not trainer.updater.graphs
    assert trainer.updates == 10
