"""Every goal method, its policy and its ONNX file follow the layout."""

import numpy as np
import onnxruntime
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.goal.evaluation.scoring import scoring_seeds
from blockrl.envs.common.errors import InputError
from blockrl.platform.policies.export import export_onnx
from tests.algorithms.goal_toys import METHODS
from tests.envs.camera_rig import EVERYTHING, FORMS, CameraRig, rig_env


def finished(name, kwargs=None, **keys):
    algo = {"name": name, "diagnostics_every": 0, "eval_episodes": 3}
    run = PlainRun(resolve_problem(algo, rig_env(kwargs, **keys), preset="smoke", seed=0))
    return run, run.finish()


def policy_of(run):
    return run.method.policy.restore(run.workers.snapshot(), None)


@pytest.fixture(scope="module")
def policy():
    return policy_of(finished("pasf", **EVERYTHING)[0])


def first_action(policy, observation):
    policy.reset()
    return policy.act(observation)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("pasf-grounded", "dbc") else pytest.mark.exhaustive)
        for name in METHODS
    ],
)
def test_one_instance_trains_to_the_same_bits_as_many(name):
    (many, score), (one, same) = (finished(name, **EVERYTHING, instances=n) for n in (None, 1))

    assert score == same
    for key, value in many.workers.snapshot().weights.items():
        assert np.array_equal(value, one.workers.snapshot().weights[key]), key


@pytest.mark.parametrize("key", ["front", "wrist", "desired_goal_front", "joints"])
def test_the_action_depends_on_every_part_of_the_layout(policy, key):
    observation, _ = CameraRig(wall=10).reset(seed=0)

    changed = observation | {key: observation[key] // 2}

    assert (first_action(policy, observation) != first_action(policy, changed)).any()


def test_the_policy_remembers_as_many_frames_as_the_layout_has(policy):
    earlier, now = (CameraRig(wall).reset(seed=0)[0] for wall in (200, 10))
    alone = first_action(policy, now)

    first_action(policy, earlier)
    remembered = [(policy.act(now) != alone).any() for _ in range(3)]

    assert remembered == [True, True, False]


@pytest.mark.parametrize("form", FORMS)
def test_act_takes_larger_images_in_any_form(policy, form):
    observation, _ = CameraRig(wall=10).reset(seed=0)
    larger = {
        key: value if key == "joints" else FORMS[form](value.repeat(5, 0).repeat(5, 1))
        for key, value in observation.items()
    }

    expected = first_action(policy, observation)

    np.testing.assert_allclose(first_action(policy, larger), expected, atol=1e-3)


def test_act_warns_of_a_camera_with_another_aspect(policy):
    observation, _ = CameraRig().reset(seed=0)

    with pytest.warns(UserWarning, match="'front' is 480×640, and is squeezed"):
        policy.act(observation | {"front": np.zeros((640, 480, 3), np.uint8)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"wrist": None}, "no 'wrist'"),
        ({"front": np.full((60, 96, 3), 200.0)}, "from 0 to 1"),
        ({"front": np.zeros((2, 60, 96, 3), np.uint8)}, "one grey, RGB or RGBA image"),
        ({"joints": np.zeros(3)}, "Give 2 finite numbers"),
        ({"joints": np.array([0, np.nan])}, "NaN"),
    ],
)
def test_act_names_what_is_wrong_with_an_observation(policy, change, message):
    observation = CameraRig().reset(seed=0)[0] | change

    with pytest.raises(InputError, match=message):
        policy.act({key: value for key, value in observation.items() if value is not None})


def test_act_repeats_the_episodes_that_were_scored():
    run, score = finished("pasf-grounded", **EVERYTHING)
    policy, env, distances = policy_of(run), CameraRig(wall=120), []

    for seed in scoring_seeds(run.workers, 3):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(8):
            observation, *_, info = env.step(policy.act(observation))
        distances.append(info["distance"])

    assert np.mean(distances) == pytest.approx(score["test"], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "form"),
    [("pasf", "grey"), ("pasf-grounded", "doubles, channels first"), ("dbc", "rgba")],
)
def test_onnx_takes_the_same_actions(name, form, tmp_path):
    kwargs = {"form": form, "wrist_goal": name == "pasf"}
    policy, env = policy_of(finished(name, kwargs, **EVERYTHING)[0]), CameraRig(**kwargs)
    export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state = {key: np.zeros_like(value.numpy()[:1]) for key, value in policy.graph().inputs.items()}
    observation, _ = env.reset(seed=0)

    for _ in range(5):
        state |= {key: value[None].astype(state[key].dtype) for key, value in observation.items()}
        found = dict(zip(policy.graph().outputs, session.run(None, state), strict=True))
        state |= {key: found[f"next_{key}"] for key in policy.blank_memory(1)}

        np.testing.assert_allclose(found["action"][0], policy.act(observation), atol=1e-4)
        observation, *_ = env.step(env.action_space.high)
