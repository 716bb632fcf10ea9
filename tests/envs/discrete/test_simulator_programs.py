"""Simulators that are listed: functions, Gymnasium environments and MiniGrid."""

import gymnasium
import numpy as np
import pytest
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

from blockrl.algorithms.core.problem import resolve_problem
from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.audit import audit
from blockrl.envs.discrete.simulators import programs
from blockrl.envs.discrete.success import Success
from blockrl.envs.tasks.lava.task import LavaSettings
from blockrl.envs.tasks.lock.task import LockSettings
from tests.envs.maze import maze_section


def settings(env, algo="tasid-em", folder=None):
    return resolve_problem({"name": algo, "eta": 0.1}, env, folder=folder, complete=True).env


def listed(env):
    return settings(env).build().task_spec.simulator


def moves(simulator):
    table, labels = simulator.successors[0], simulator.labels
    return {
        (labels[state], action): (labels[after], simulator.rewards[0, state, action])
        for (state, action), after in np.ndenumerate(table)
    }


def test_a_function_and_an_environment_give_one_table():
    as_env = {"simulator": "tests.envs.maze:Maze", "simulator_kwargs": {"noise": 0}, "start": []}

    function, env = listed(maze_section()), listed(maze_section() | as_env)

    assert moves(function) == moves(env)
    assert function.states == 37 and moves(function)["(5, 6)", 2] == ("(6, 6)", 1)
    assert [function.labels[state] for state in np.flatnonzero(env.ended)] == ["(6, 6)"]


def test_only_the_states_within_the_horizon_are_listed():
    assert listed(maze_section() | {"horizon": 2}).states == 5


def test_stock_taxi_is_its_own_simulator():
    name = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    taxi = gymnasium.make(name).unwrapped

    simulator = listed({"name": name, "simulator": name, "horizon": 30})

    assert len(simulator.starts) == 300
    for (state, action), (after, reward) in moves(simulator).items():
        if not simulator.ended[simulator.labels.index(state)]:
            assert taxi.P[int(state)][action][0][1:3] == (int(after), reward)


def in_place(state, action):
    state["at"][0] += action
    return state if state["at"][0] < 3 else None, np.float32(action)


def test_a_state_may_be_mutable_and_none_ends_the_episode():
    simulator = programs.function_simulator(in_place, ["{'at': [0]}"], 5, range(2))

    assert simulator.successors[0].tolist() == [[0, 1], [1, 2], [2, 3], [3, 3]]
    assert simulator.ended.tolist() == [False, False, False, True]


def endless(state, action):
    return (*state, action), 0


def moody(state, action):
    return (int(np.random.default_rng().integers(50)), 0), 0


def mute(state, action):
    return None


LAKE = {"name": "FrozenLake-v1", "simulator": "FrozenLake-v1", "horizon": 20}


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (maze_section() | {"simulator": f"{__name__}:endless"}, "limit of 138,888 states within 9"),
        (maze_section() | {"simulator": f"{__name__}:moody"}, "not deterministic"),
        (maze_section() | {"simulator": f"{__name__}:mute"}, "Return the next state"),
        (maze_section() | {"simulator": "nowhere:move"}, "env.simulator: there is no module"),
        (maze_section() | {"start": [0, 1]}, r"start: \[\[0, 0\]\]"),
        (maze_section() | {"start": []}, "env.start is required"),
        (maze_section() | {"horizon": None}, "env.horizon is required"),
        (maze_section() | {"simulator": None}, "env.simulator is required"),
        (LAKE, "not deterministic"),
        (LAKE | {"simulator": "CartPole-v1"}, "Give both the same"),
        ({"name": "minigrid:MiniGrid-Dynamic-Obstacles-5x5-v0"}, "move at random"),
        ({"name": "minigrid:MiniGrid-LavaCrossingS11N5-v0"}, "Set env.maps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_listed_is_refused_with_the_cause(env, words):
    with pytest.raises(InputError, match=words):
        listed(env)


def test_a_file_that_is_named_like_a_program_is_still_a_table(tmp_path):
    (tmp_path / "rooms-v1").write_text("")

    env = settings(maze_section() | {"simulator": "rooms-v1"}, folder=tmp_path)

    assert env.simulator == tmp_path / "rooms-v1"


def test_a_simulators_own_module_is_shipped_too(tmp_path):
    (tmp_path / "rules.py").write_text("from tests.envs.maze import move")

    env = settings(maze_section() | {"simulator": "rules:move"}, folder=tmp_path)

    assert env.local_modules() == [tmp_path / "rules.py"]
    assert env.build().task_spec.simulator.states == 37


@pytest.mark.parametrize(
    ("name", "maps", "starts"),
    [
        ("DoorKey-5x5", None, 48),
        ("LavaGapS6", None, 8),
        ("Unlock", 1, None),
        ("Empty-Random-5x5", None, 32),
    ],
)
def test_minigrids_table_and_views_are_the_stock_environments(name, maps, starts):
    name = f"minigrid:MiniGrid-{name}-v0"
    section = settings({"name": name, "eta": 0, "maps": maps})
    simulator, ours = section.build().task_spec.simulator, section.make()
    stock, rng = (
        ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make(name))),
        np.random.default_rng(0),
    )

    assert starts in (None, len(simulator.starts))
    for seed in range(6):
        view, _ = ours.reset(seed=seed)
        assert np.array_equal(view, stock.reset(seed=ours.unwrapped.np_random_seed)[0])
        states = np.array(simulator.starts)
        for step, action in enumerate(rng.choice([0, 1, 2, 2, 3, 5], simulator.horizon)):
            view, reward, terminated, _, _ = ours.step(action)
            assert np.array_equal(view, stock.step(action)[0])
            states = states[np.isclose(simulator.rewards[step, states, action], reward)]
            states = simulator.successors[step, states, action]
            states = states[simulator.ended[states] == terminated]
            assert len(states)
            if terminated:
                break


def test_env_eta_replaces_that_share_of_the_actions():
    env = settings(maze_section(noise=0) | {"eta": 0.4}).make()

    ends = [env.reset(seed=seed) and tuple(env.step(1)[0]) for seed in range(2000)]

    assert ends.count((0, 1)) / 2000 == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize(
    "env", [maze_section(shrinking=True), {"name": "minigrid:MiniGrid-DistShift1-v0"}]
)
def test_a_reward_that_shrinks_with_time_draws_no_warning(env):
    assert {found.level for found in audit(settings(env).build(), 0.1, 14)} == {"ok"}


def test_success_is_the_best_reward_or_else_the_best_ending():
    def judged(simulator, rewards, ending):
        return Success(simulator)(0, np.array(rewards), np.array(ending, dtype=bool)).tolist()

    lava, lock = (s().build().task_spec.simulator for s in (LavaSettings, LockSettings))
    name = next(name for name in gymnasium.registry if name.startswith("CliffWalking-"))
    cliff = listed({"name": name, "simulator": name, "horizon": 20})

    assert judged(lava, [1, -1, -0.01], [0, 0, 0]) == [True, False, False]
    assert judged(lock, [10, 9.5, 1], [1, 1, 1]) == [True, True, False]
    assert judged(listed(maze_section()), [0.2, 0.2, 0], [1, 0, 1]) == [True, False, False]
    assert judged(cliff, [-1, -1, -100], [1, 0, 1]) == [True, False, False]
