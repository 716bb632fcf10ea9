"""A target that differs from its simulator. `-m exhaustive -s` prints the manual's figures."""

from dataclasses import replace

import numpy as np
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.tasid_em.trainer import FilterTrainer
from blockrl.envs.discrete.planning import robust_policy
from blockrl.envs.tasks.lock.task import LockSettings
from tests.envs.maze import maze_section

BEST = 0.875
"""What the maze's shortest way earns. Every change below leaves one as short."""


def finished(env, seed=0, task=None, episodes=1024, **algo):
    algo = {"name": "tasid-em", "eval_episodes": 100, "stop_early": True, **algo}
    problem = resolve_problem(algo, env, seed=seed, stop={"episodes": episodes})
    run = PlainRun(problem, task and task(problem.env.build()))
    return run, run.finish(), " ".join(run.workers.progress.warnings)


def route(simulator, eta=0.1):
    plan, state, moves = robust_policy(simulator, eta), simulator.starts[0], []
    for step in range(simulator.horizon):
        if simulator.settled()[step, state]:
            break
        moves.append((step, state, plan[step, state]))
        state = simulator.successors[step, state, plan[step, state]]
    return moves


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"walls": [[3, 2]]},
            "action 2 in state '(2, 2)' does not lead to '(3, 2)', but to '(2, 2)'",
        ),
        (
            {"jump": [[3, 4], 2, [4, 0]]},
            "action 2 in state '(3, 4)' does not lead to '(4, 4)', but to '(4, 0)'",
        ),
    ],
    ids=["wall", "jump"],
)
def test_a_wrong_move_is_named_and_planned_around(change, words):
    _, score, warned = finished(maze_section(**change), emission="codebook")

    assert words in warned
    assert score["return"] > BEST - 0.03 and score["success"] == 1


def test_unmended_it_is_still_named():
    section = maze_section(walls=[[3, 2]])

    run, _, warned = finished(section, episodes=128, emission="codebook", mend=False)

    assert "action 2 in state '(2, 2)' does not lead to '(3, 2)'" in warned
    assert run.trainer.disagreements()[0] == {}


def test_a_right_table_is_left_alone():
    run, score, warned = finished(maze_section(), emission="codebook")

    assert warned == "" and score["return"] > BEST - 0.03
    assert run.workers.learn(FilterTrainer.disagreements) == ({}, {})


def test_a_mended_table_survives_a_checkpoint():
    run, _, _ = finished(maze_section(walls=[[3, 2]]), emission="codebook")
    resumed, _, _ = finished(maze_section(walls=[[3, 2]]), episodes=8, emission="codebook")

    resumed.restore(run)

    mended = run.trainer.disagreements()[0]
    assert mended and resumed.trainer.disagreements()[0] == mended


def miswritten(seed, wrong):
    """One move of the table is sent to where the robust route is a few steps later."""

    def change(task):
        simulator, rng = task.task_spec.simulator, np.random.default_rng(seed)
        moves, table = route(simulator), simulator.successors.copy()
        step, state, action = moves[rng.integers(1, len(moves) - 4)]
        if (table == table[0]).all():
            action = rng.choice(np.flatnonzero(np.arange(simulator.actions) != action))
            table[:, state, action] = moves[step + 4][1]
        else:  # On the lock, the right action changes places with a wrong one.
            other = (action + 1) % simulator.actions
            table[step, state, [action, other]] = table[step, state, [other, action]]
            action = other
        wrong.append(f"action {action} in state {simulator.labels[state]!r}")
        task.task_spec = replace(task.task_spec, simulator=replace(simulator, successors=table))
        return task

    return change


@pytest.mark.parametrize("seed", [101, 114])
def test_a_swap_that_the_emissions_can_hide_is_found_before_the_run_ends(seed):
    wrong = []

    run, score, warned = finished({"name": "lock"}, seed, miswritten(seed, wrong))

    true_table = LockSettings(instance=seed).build().task_spec.simulator.successors
    [(move, successor)] = run.trainer.disagreements()[0].items()
    assert true_table[move] == successor != run.workers.task_spec.simulator.successors[move]
    assert wrong[0] in warned and score["ratio"] >= 0.93


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "eta"), [("lava", 0.1), ("lava", 0.3), ("lock", 0.1)])
def test_most_miswritten_moves_are_named(name, eta):
    rows = []
    for seed in range(5):
        wrong, env = [], {"name": name, "eta": eta}
        _, score, warned = finished(env, seed, miswritten(seed, wrong), 2048, eta="auto")
        _, unmended, _ = finished(env, seed, miswritten(seed, []), 256, eta="auto", mend=False)
        rows.append((wrong[0] in warned, score["ratio"], unmended["ratio"]))
        print(name, eta, seed, wrong, rows[-1], warned)

    assert sum(named for named, *_ in rows) >= 4


@pytest.mark.exhaustive
def test_every_wall_and_jump_on_the_mazes_route_is_named():
    simulator = (
        resolve_problem({"name": "tasid-em"}, maze_section()).env.build().task_spec.simulator
    )
    cell = [[int(n) for n in label.strip("()").split(",")] for label in simulator.labels]
    rng, rows = np.random.default_rng(0), []
    for step, state, action in route(simulator)[2:-1]:
        after = simulator.successors[step, state, action]
        other = rng.choice([s for s in range(len(cell)) if s != after and not simulator.ended[s]])
        for change in ({"walls": [cell[after]]}, {"jump": [cell[state], int(action), cell[other]]}):
            _, score, warned = finished(maze_section(**change), step, eta="auto")
            named = f"action {action} in state {simulator.labels[state]!r}" in warned
            rows.append((named, score["success"], score["return"]))
            print(change, rows[-1])

    assert all(named for named, *_ in rows)
