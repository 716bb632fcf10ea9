import json
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.audit import audit
from blockrl.envs.discrete.observations import ObservationSpec, Preprocessor
from blockrl.envs.discrete.user_settings import UserTargetSettings
from blockrl.envs.discrete.user_task import GymnasiumTarget
from blockrl.envs.tasks.lava.task import LavaSettings
from blockrl.envs.tasks.lock.task import LockSettings
from tests.envs.corridor import Corridor, WheelFellOffError, corridor_section, corridor_task


def start(task, count):
    return task.start(count, np.random.default_rng(0), Preprocessor(task.task_spec.observation, 56))


def test_an_ended_episode_stands_still_and_kept_rows_go_on(tmp_path):
    episodes = start(corridor_task(tmp_path, look="number", eta=0, first_action=5), 3)

    first = episodes.step(np.array([2, 1, 0]))
    episodes.keep(np.array([0, 2]))
    second = episodes.step(np.array([0, 1]))

    assert first.observations.argmax(axis=1).tolist() == [250, 0, 50]
    assert (first.rewards.tolist(), first.terminated.tolist()) == ([-1, -0.1, -0.1], [1, 0, 0])
    assert second.observations.argmax(axis=1).tolist() == [250, 100]
    assert (second.rewards.tolist(), second.terminated.tolist()) == ([0, -0.1], [1, 0])


def test_settings_and_facts_survive_a_trip_to_a_worker(tmp_path):
    section = corridor_section(tmp_path, first_action=5) | {"simulator": "corridor.csv"}
    settings = UserTargetSettings(**section).anchored(tmp_path)
    task_spec = pickle.loads(pickle.dumps(settings.build().task_spec))

    assert UserTargetSettings(**settings.model_dump()) == settings
    assert task_spec.simulator.states == 6
    assert task_spec.spaces() == (Corridor().observation_space, spaces.Discrete(3, start=5))


def test_a_users_exception_passes_through(tmp_path):
    with pytest.raises(WheelFellOffError, match="left front"):
        audit(corridor_task(tmp_path, fault="raises"))


def test_one_shared_environment_is_refused(tmp_path):
    only = Corridor()
    task = GymnasiumTarget(lambda: only, lambda _: corridor_task(tmp_path).task_spec.simulator, 4)

    with pytest.raises(InputError, match=r"env\.instances=1"):
        start(task, 2)


@pytest.mark.parametrize("look", ["vector", "number", "image"])
def test_the_audit_passes_a_sound_target(tmp_path, look):
    assert {found.level for found in audit(corridor_task(tmp_path, look=look), 0.2)} == {"ok"}


def test_the_audit_passes_the_bundled_targets_and_counts_look_alikes():
    assert {found.level for found in audit(LockSettings(starts=2).build(), 0.1)} == {"ok"}
    [found] = [f for f in audit(LavaSettings(height=11).build(), 0.1) if f.level != "ok"]
    assert "states have two successors that look alike" in found.text


@pytest.mark.parametrize(
    ("kwargs", "level", "words"),
    [
        ({"fault": "continuous"}, "error", "needs a Discrete"),
        ({"look": "dict"}, "warning", "'mission' is dropped"),
        ({"fault": "old api"}, "error", "terminated, truncated"),
        ({"fault": "shape"}, "error", "shape (1,)"),
        ({"fault": "nan"}, "error", "NaN"),
        ({"fault": "outside", "look": "number"}, "error", "is -1"),
        ({"fault": "nan reward"}, "error", "reward nan"),
        ({"fault": "frozen"}, "error", "never changed"),
        ({"fault": "short", "eta": 0}, "warning", "and ended the episode"),
        ({"fault": "rich"}, "warning", "No path through the simulator"),
        ({"fault": "renumbered"}, "warning", "numbers the actions"),
        ({"fault": "unseeded"}, "warning", "two different episodes"),
        ({"fault": "tiny moves", "look": "image"}, "warning", "algo.image_size"),
    ],
)
def test_the_audit_names_each_fault_and_its_remedy(tmp_path, kwargs, level, words):
    [found] = [f for f in audit(corridor_task(tmp_path, **kwargs), 0.2) if f.level != "ok"]

    assert found.level == level
    assert words in f"{found.text} {found.remedy}"
    assert found.remedy


def test_the_audit_finds_an_end_that_the_target_does_not_have(tmp_path):
    section = corridor_section(tmp_path)
    section["simulator"].write_text("state,action,next_state,reward\n0,0,1,1\n0,1,1,0\n0,2,1,0")

    [found] = [f for f in audit(UserTargetSettings(**section).build()) if f.level == "error"]
    assert "step 1 paid -0.1 and did not end the episode" in found.text


@pytest.mark.parametrize(
    ("shape", "dtype", "size", "shrunk", "kept_as"),
    [
        ((56, 56, 3), np.uint8, 14, (14, 14, 3), np.uint8),
        ((3, 30, 45), np.uint8, 20, (15, 15, 3), np.uint8),
        ((101, 203), np.uint8, 10, (10, 10, 1), np.float32),
        ((300, 500, 3), np.uint8, 8, (8, 8, 3), np.float32),
        ((4, 20, 20, 3), np.float32, 7, (7, 7, 12), np.float32),
    ],
)
def test_images_shrink_to_the_means_of_their_blocks(shape, dtype, size, shrunk, kept_as):
    preprocessor = Preprocessor(ObservationSpec.of(spaces.Box(0, 255, shape, dtype)), size)
    images = np.random.default_rng(0).integers(256, size=(2, *shape)).astype(dtype)
    small, (down, across) = preprocessor(images), preprocessor.block

    assert (small.shape[1:], small.dtype) == (shrunk, kept_as)
    planes = images.reshape(2, *preprocessor.layout).astype(float)
    for row, column in np.ndindex(shrunk[:2]):
        block = planes[:, :, row * down : (row + 1) * down, column * across : (column + 1) * across]
        means = block.sum(axis=(2, 3)).reshape(2, -1) / (down * across)
        assert small[:, row, column] == pytest.approx(
            means, abs=0.5 if kept_as == np.uint8 else 1e-3
        )


def test_one_level_in_one_pixel_of_a_large_image_survives_shrinking():
    images = np.full((2, 1080, 1920, 3), 200, np.uint8)
    images[1, -1, -1, 0] += 1

    small = Preprocessor(ObservationSpec.of(spaces.Box(0, 255, images.shape[1:], np.uint8)), 56)(
        images
    )
    assert np.count_nonzero(small[0] != small[1]) == 1


def test_categories_become_one_hots_end_to_end():
    spec = ObservationSpec.of(spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=-1)]))

    assert ObservationSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec
    assert Preprocessor(spec, 56)(spec.checked((1, -1))[None]).tolist() == [[0, 1, 1, 0, 0]]


def test_of_a_dictionary_the_image_is_read_or_else_every_number():
    numbers = {"a": spaces.Discrete(3), "b": spaces.Box(0, 9, (2,)), "words": spaces.Text(5)}
    joined = ObservationSpec.of(spaces.Dict(numbers))
    pictured = ObservationSpec.of(spaces.Dict(numbers, c=spaces.Box(0, 255, (9, 9), np.uint8)))
    observation = {"a": 1, "b": [4, 5], "words": "go", "c": np.full((9, 9), 7)}

    assert ObservationSpec.from_json(json.loads(json.dumps(joined.to_json()))) == joined
    assert (joined.checked(observation).tolist(), joined.dropped) == ([0, 1, 0, 4, 5], ("words",))
    assert (pictured.kind, pictured.checked(observation).sum()) == ("image", 7 * 81)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.full((9, 9), 300, np.uint16), "uint16 from 300 to 300"),
        (np.zeros((9, 9), np.int16) - 128, "int16 from -128"),
        (np.full((9, 9), 256.0), "float64 from 256"),
        ((np.zeros((9, 9), np.uint8), {}), r"whole pair that reset\(\) returns"),
        ((np.zeros((9, 9), np.uint8), 0, False, False, {}), r"step\(\) returns"),
        ([[1, 2], [3]], "type object"),
    ],
)
def test_an_observation_that_would_be_changed_is_refused(observation, message):
    with pytest.raises(InputError, match=message):
        ObservationSpec.of(spaces.Box(0, 255, (9, 9), np.uint8)).checked(observation)
