"""No more instances are open than the user allows, or than fit."""

import numpy as np
import pytest

from blockrl.envs.goal import instances
from blockrl.envs.goal.rollouts import play, replaying
from blockrl.envs.user_goal import UserGoalSettings
from tests.envs.camera_rig import DOMAINS, Counted

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (12, 3, 2)).astype(np.float32)


def most_open_and_frames(monkeypatch, megabytes, **keys):
    """Play every domain twice, in a process that grows by so much with each instance."""
    monkeypatch.setattr(Counted, "count", count := {"open": 0, "most": 0})
    monkeypatch.setattr(instances, "_resident_bytes", lambda: count["open"] * megabytes * 10**6)
    task = UserGoalSettings(name=f"{Counted.__module__}:Counted", domains=DOMAINS, **keys).build()
    names = ["train/0", "train/1", "test/0"] * 2
    frames = [play(task, name, range(12), replaying(ACTIONS), 3).frames for name in names]
    task.close()
    assert count["open"] == 0
    return count["most"], np.array(frames)


@pytest.mark.parametrize("limit", [1, 2, 3, 7])
def test_the_limit_holds_and_changes_no_frame(monkeypatch, limit):
    unlimited, expected = most_open_and_frames(monkeypatch, 0)

    most, frames = most_open_and_frames(monkeypatch, 0, instances=limit)

    assert unlimited == 36 and most <= limit
    assert np.array_equal(frames, expected)


@pytest.mark.parametrize("megabytes", [40, 100, 300, 600, 3000])
def test_costly_instances_stay_within_one_of_the_budget(monkeypatch, megabytes):
    _, expected = most_open_and_frames(monkeypatch, 0)

    most, frames = most_open_and_frames(monkeypatch, megabytes)

    assert (most - 1) * megabytes * 10**6 < instances.MEMORY_BUDGET
    assert np.array_equal(frames, expected)
