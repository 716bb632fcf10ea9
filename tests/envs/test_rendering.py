import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from blockrl.envs.common.errors import InputError
from blockrl.envs.rendering import backend as rendering
from blockrl.envs.tasks.sawyer.settings import ReachSettings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="headless backends are Linux's")
CHOICES = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "LP_NUM_THREADS")


def unchosen():
    return {name: value for name, value in os.environ.items() if name not in CHOICES}


@pytest.fixture
def machine(monkeypatch):
    """Pretend that only some backends work. The others crash the real child process."""

    def with_backends(*working, **variables):
        script = f"import os; os.environ['MUJOCO_GL'] in {working!r} or os._exit(139)"
        monkeypatch.setattr(os, "environ", unchosen() | variables)
        monkeypatch.setattr(rendering, "_PROBE", script)
        monkeypatch.setattr(rendering, "_probe", rendering._probe.__wrapped__)
        monkeypatch.setattr(rendering, "_CONTEXT_HOLDERS", ())

    return with_backends


@pytest.mark.parametrize(
    ("working", "variables", "expected"),
    [
        (("egl", "osmesa"), {}, "osmesa"),
        (("egl",), {}, "egl"),
        (("egl", "osmesa"), {"MUJOCO_GL": "EGL"}, "egl"),
        (("egl", "osmesa"), {"PYOPENGL_PLATFORM": "egl"}, "egl"),
    ],
)
def test_the_users_choice_or_else_the_first_that_works(machine, working, variables, expected):
    machine(*working, **variables)

    assert rendering.choose_backend() == expected
    assert os.environ["MUJOCO_GL"] == os.environ["PYOPENGL_PLATFORM"] == expected


def test_with_neither_the_message_says_what_to_install_and_facts_still_work(machine):
    machine()

    with pytest.raises(InputError, match=r"Install OSMesa .*libosmesa6"):
        ReachSettings().check_machine()

    assert "MUJOCO_GL" not in os.environ
    assert ReachSettings().build().task_spec.layout.frame_shape == (48, 48, 3)


def test_a_users_choice_that_fails_is_not_replaced(machine):
    machine("osmesa", MUJOCO_GL="egl")

    with pytest.raises(InputError, match="Unset MUJOCO_GL, which is 'egl'"):
        rendering.choose_backend()


def test_settings_load_no_mujoco_and_rendering_survives_an_early_import():
    script = """
import sys, blockrl.envs.tasks.sawyer.settings, blockrl.envs.user_goal
assert not {"mujoco", "torch", "ray", "OpenGL"} & set(sys.modules)
import gymnasium, mujoco
print(gymnasium.make("blockrl/SawyerReach-v0").reset(seed=0)[0]["observation"][0, 0])
"""
    child = subprocess.run(
        [sys.executable, "-c", script], env=unchosen(), capture_output=True, text=True
    )

    assert (child.stdout, child.stderr, child.returncode) == ("[  0 255 255]\n", "", 0)


@pytest.mark.parametrize(
    ("first", "name"),
    [
        ("pass", "Reacher-v5"),
        ("import mujoco, OpenGL.GL", "Reacher-v5"),
        ("import dm_control.suite", "shimmy:dm_control/reacher-easy-v0"),
    ],
)
def test_an_environment_renders_whoever_imports_mujoco_first(first, name):
    if "dm_control" in first and not (find_spec("dm_control") and find_spec("shimmy")):
        pytest.skip("needs the dm-control extra")
    script = f"""
{first}
from blockrl.envs.common.loading import UserEnvSettings
with UserEnvSettings(name={name!r}, horizon=1).make({{"render_mode": "rgb_array"}}) as env:
    env.reset(seed=0)
    print(env.render().std() > 10)
"""
    bare = {key: value for key, value in unchosen().items() if key != "DISPLAY"}
    child = subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True, text=True)

    assert child.stdout == "True\n", child.stderr
