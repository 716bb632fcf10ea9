from pathlib import Path

import pytest
import yaml

from blockrl.envs.goal.audit import audit
from blockrl.envs.tasks.sawyer.settings import ReachSettings
from blockrl.envs.user_goal import UserGoalSettings
from tests.envs.dot_world import dot_settings

EXAMPLE = Path(__file__).parents[3] / "examples" / "goal_env"


def faults(settings):
    findings = audit(settings.build())
    assert all(finding.remedy for finding in findings if finding.level != "ok")
    return [f"{finding.level}: {finding.text}" for finding in findings if finding.level != "ok"]


def second_domain(fault, **kwargs):
    return dot_settings(train=[{"wall": 10}, {"wall": 60, "fault": fault}], **kwargs)


@pytest.mark.parametrize("options", [{}, {"gives_state": False}, {"ends_after": 3}])
def test_a_sound_environment_has_no_fault(options):
    assert faults(dot_settings(**options)) == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (second_domain("mirrored"), "error: The same seed and actions in train/0 and train/1"),
        (second_domain("mirrored", gives_state=False), "error: The same seed and actions"),
        (second_domain("look uses the stream"), "error: The same seed and actions"),
        (second_domain("slips"), "warning: The same seed and actions"),
        (second_domain("shows something else", gives_state=False), "warning: Distances agree"),
        (dot_settings(test=[{"wall": 99, "fault": "mirrored"}]), "warning: The same seed"),
        (dot_settings(fault="keeps its place"), "error: One seed and one action sequence"),
        (dot_settings(fault="noisy camera"), "warning: One seed and one action sequence"),
        (dot_settings(fault="stuck"), "error: Random actions never change"),
        (dot_settings(fault="bytes from 0 to 1"), "error: 'observation' is always black"),
        (dot_settings(fault="one goal"), "warning: 4 seeds all give one goal"),
        (dot_settings(fault="no distance"), 'error: env: info["distance"] is missing'),
        (dot_settings(test=[{"wall": 60}]), "warning: train/1 and test/0 look the same"),
        (dot_settings(test=[]), "warning: There is no test domain"),
        (dot_settings(train=[{}]), "warning: There is one training domain"),
    ],
)
def test_each_mistake_gets_its_one_finding(settings, expected):
    (found,) = faults(settings)

    assert found.startswith(expected)


def test_a_users_exception_is_not_turned_into_a_finding():
    with pytest.raises(KeyError, match="the user's own"):
        audit(dot_settings(fault="raises").build())


def test_moving_backgrounds_do_not_hide_alignment_when_no_state_is_given(monkeypatch):
    monkeypatch.setattr("blockrl.envs.goal.task.GymnasiumEpisodes._column", lambda *_: None)
    domains = {"validation": [], "test": ["test/4", "test/7"]}

    assert faults(ReachSettings(domains=domains)) == []


def test_the_example_passes():
    spec = yaml.safe_load((EXAMPLE / "spec.yaml").read_text())
    settings = UserGoalSettings(**spec["env"]).anchored(EXAMPLE)
    settings.check()

    assert faults(settings) == []
