"""Actions that are positions."""

import gymnasium
import mujoco
import numpy as np
import pytest
import torch

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.audit import audit
from tests.envs.gantry import Gantry
from tests.envs.puck import Puck, puck


class ServoGantry(Gantry):
    """Its actuators drive each joint to the action."""

    def __init__(self):
        super().__init__()
        self.model.actuator_biastype[:] = mujoco.mjtBias.mjBIAS_AFFINE
        self.model.actuator_gainprm[:, 0], self.model.actuator_biasprm[:, 1] = 8, -8
        self.action_space = gymnasium.spaces.Box(-0.3, 0.3, (2,), np.float32)


def flat_puck(render_mode=None):
    env = Puck(control="positions", render_mode=render_mode)
    space = env.observation_space["observation"]
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen["observation"], space)


def problem(algo, env, **options):
    return resolve_problem({"name": algo}, env, complete=True, **options)


@pytest.mark.parametrize(
    ("algo", "env", "reading"),
    [
        ("mpc", puck(control="positions"), "achieved_goal"),
        ("pasf", puck(control="positions", sensor=True), "encoder"),
        ("pasf", puck(control="positions"), None),  # Only hidden state shows the position.
        ("pasf", {"name": f"{__name__}:ServoGantry"}, "joint_angles"),
        ("mpc", puck(), None),  # It observes its last action, which is a step.
        ("mpc", puck(control="positions") | {"positions": False}, False),
    ],
)
def test_the_reading_that_follows_the_actions_is_found(algo, env, reading):
    assert problem(algo, env).env.positions == reading


def test_a_position_in_the_hidden_state_is_named_and_the_policy_is_given_no_more_of_it():
    env = {"name": f"{__name__}:flat_puck", "horizon": 20}
    (warning,) = [at for at in audit(problem("pasf", env).env.build()) if at.level != "ok"]
    task = problem("pasf", env | {"positions": "observation[1:3]"}).env.build()
    episodes = task.start("train/0", range(2))
    start = episodes.proprio

    episodes.step(np.float32([[0, 0], [1, 0]]))

    assert "'env.positions=observation[1:3]'" in warning.remedy
    assert np.allclose(episodes.proprio - start, [[0, 0], [0.08 * 40 / 2, 0]], atol=1e-5)
    assert {finding.level for finding in audit(task)} == {"ok"}


def test_a_learner_steps_from_where_it_is():
    env = puck(control="positions") | {"positions": "observation[1:3]", "max_step": 0.1}
    task = problem("mpc", env).env.build()
    episodes = task.start("train/0", range(3))
    start = episodes.proprio[:, 1:3]

    episodes.step(np.float32([[0, 0], [1, 0], [0, -0.5]]))

    # A step is up to a tenth of 40 pixels, and the puck goes half of the way.
    assert np.allclose(episodes.proprio[:, 1:3] - start, [[0, 0], [2, 0], [0, -1]], atol=1e-5)
    assert task.task_spec.spaces()[1] == Puck(control="positions").action_space


def test_a_policy_and_its_graph_return_positions_and_the_score_is_the_environments_own():
    run = PlainRun(problem("mpc", puck(control="positions"), preset="smoke"))
    score = run.finish()
    policy = run.method.policy.restore(run.workers.snapshot())
    observation, graph = Puck(control="positions").reset(seed=0)[0], policy.graph()

    action = policy.act(observation)

    given = {name: torch.tensor(at).float()[None] for name, at in observation.items()}
    exported = graph.module(*(given.get(name, at[:1]) for name, at in graph.inputs.items()))[0]
    assert np.abs(action - observation["achieved_goal"]).max() <= 0.08 * 40 + 1e-4
    assert np.allclose(exported[0], action, atol=1e-4)
    assert score["do_nothing_benchmark"] == pytest.approx(-score["do_nothing"], abs=1e-3)
    assert score["benchmark"] >= -score["train"]


@pytest.mark.parametrize(
    ("reading", "words"), [("observation", "not 2 of that vector's 5"), ("nowhere", "no vector")]
)
def test_a_reading_that_does_not_fit_is_refused(reading, words):
    with pytest.raises(InputError, match=words):
        _ = problem("mpc", puck() | {"positions": reading}).env.build().task_spec
