import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from minigrid.core.actions import Actions
from minigrid.wrappers import RGBImgPartialObsWrapper
from scipy import stats

from blockrl.envs.discrete.planning import reference_values, robust_policy
from blockrl.envs.tasks.lava.layout import Pose, lava_map, poses
from blockrl.envs.tasks.lava.task import LavaSettings
from blockrl.envs.tasks.lava.world import CrossingWorld

MINIGRID_ACTIONS = [
    [Actions.forward],
    [Actions.left],
    [Actions.right],
    [Actions.right, Actions.forward],
    [Actions.left, Actions.forward],
]


def route(task, eta):
    simulator = task.task_spec.simulator
    plan, settled, states = robust_policy(simulator, eta), simulator.settled(), [*simulator.starts]
    for step in range(simulator.horizon):
        if settled[step, states[-1]]:
            break
        states.append(simulator.successors[step, states[-1], plan[step, states[-1]]])
    return states


def is_background(view):
    return (view == 0).all(axis=-1) | (view == 76).all(axis=-1)


def test_every_move_and_view_is_minigrids_own():
    task, world = LavaSettings(height=9).build(), CrossingWorld(9)
    env = RGBImgPartialObsWrapper(world, tile_size=8)
    env.reset(seed=0)
    simulator, by_state, rng = task.task_spec.simulator, poses(world.rows), np.random.default_rng(0)
    assert by_state[simulator.starts[0]] == (*world.agent_pos, world.agent_dir)

    for state, pose in enumerate(by_state):
        if world.grid.get(pose.x, pose.y) is not None:
            assert (simulator.successors[:, state] == state).all()
            assert not simulator.rewards[:, state].any()
            continue
        for action, primitives in enumerate(MINIGRID_ACTIONS):
            world.place(pose)
            for primitive in primitives:
                world.step_count = 0
                observation, reward, terminated, _, _ = env.step(primitive)
            successor, view = simulator.successors[0, state, action], observation["image"]
            [frame], noisy = task.emit(1, np.array([successor]), rng), is_background(view)

            assert by_state[successor] == Pose(*world.agent_pos, world.agent_dir)
            assert simulator.rewards[0, state, action] == (
                1 if reward else -1 if terminated else -0.01
            )
            assert np.array_equal(frame[~noisy], view[~noisy])
            assert (frame[noisy].min(), frame[noisy].max()) == (50, 150)


def test_noise_is_uniform_and_new_in_every_pixel_and_frame():
    task, world = LavaSettings().build(), CrossingWorld()
    world.reset(seed=0)
    frames = task.emit(0, np.repeat(task.task_spec.simulator.starts, 300), np.random.default_rng(0))
    noise = frames[:, is_background(world.get_pov_render(8))].reshape(300, -1)

    assert stats.chisquare(np.bincount(noise.ravel())[50:]).pvalue > 1e-3
    assert np.abs(np.corrcoef(noise) - np.eye(300)).max() < 5.5 / np.sqrt(noise.shape[1])
    assert np.abs(np.corrcoef(noise[:, :300].T) - np.eye(300)).max() < 5.5 / np.sqrt(300)


def test_routes_and_values_match_an_independent_implementation():
    task = LavaSettings().build()
    found = [reference_values(LavaSettings(instance=i).build().truth) for i in range(10)]

    assert (task.task_spec.simulator.states, task.task_spec.simulator.horizon) == (160, 42)
    assert (len(route(task, 0)) - 1, len(route(task, 0.1)) - 1) == (8, 14)
    assert np.mean([values.robust for values in found]) == pytest.approx(0.853, abs=0.003)
    assert np.mean([values.nominal for values in found]) == pytest.approx(0.537, abs=0.03)
    assert np.mean([values.blind for values in found]) == pytest.approx(0.03, abs=0.06)


@pytest.mark.parametrize(
    ("height", "some"),
    [(7, False), (8, False), (22, True), pytest.param(100, True, marks=pytest.mark.exhaustive)],
)
def test_at_any_height_and_eta_the_safe_route_is_robust_and_has_no_look_alikes(height, some):
    task = LavaSettings(height=height).build()
    confusable, by_state = task.look_alike_states(), poses(lava_map(height))
    cells = [(1, 2), (1, 3), (1, 4), *((x, 5) for x in range(1, 10)), (9, 4), (9, 3), (9, 2)]

    assert len(lava_map(height)) == height
    assert confusable.any() == some
    for eta in (0.1, 0.2, 0.3, 0.4, 0.5):
        states = route(task, eta)
        assert [by_state[state][:2] for state in states] == cells
        assert not confusable[states].any()


@pytest.mark.filterwarnings("error")
def test_lava_passes_check_env():
    check_env(gymnasium.make("blockrl/LavaCrossing-v0", render_mode="rgb_array").unwrapped)


def test_the_goal_pays_once_and_holds_the_agent_to_the_horizon():
    env = gymnasium.make("blockrl/LavaCrossing-v0", eta=0)
    env.reset(seed=0)

    steps = [env.step(0)[1:4] for _ in range(42)]
    held = [(0, False, False)] * 33 + [(0, False, True)]
    assert steps == [(-0.01, False, False)] * 7 + [(1, False, False), *held]
