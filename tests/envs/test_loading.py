"""Users' modules are imported from the folder that their spec names, whatever came before."""

import sys

import gymnasium
import pytest

from blockrl.algorithms.core.registry.plugins import find_plugin, import_plugins
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import UserEnvSettings

WORLD = """
import gymnasium, {helper}

class World(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(2)
    pay = {helper}.PAY

gymnasium.register("Namesake-v0", World)
"""


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Two folders with the same module, whose helpers differ."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, pay in (("a", 1), ("b", 7)):
        (tmp_path / name / "nest").mkdir(parents=True)
        (tmp_path / name / "wages.py").write_text(f"PAY = {pay}")
        for file in ("namesake.py", "nest/namesake.py"):
            (tmp_path / name / file).write_text(WORLD.format(helper="wages"))
    yield tmp_path / "a", tmp_path / "b"
    gymnasium.registry.pop("Namesake-v0", None)
    for name in ("wages", "namesake", "nest", "nest.namesake"):
        sys.modules.pop(name, None)


def made(name, folder):
    return UserEnvSettings(name=name, module_dir=folder, horizon=1).make().unwrapped


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("name", ["namesake:World", "namesake:Namesake-v0", "nest.namesake:World"])
def test_two_environments_of_one_name_each_run_their_own_code(folders, name):
    assert [made(name, folder).pay for folder in (*folders, *folders)] == [1, 7, 1, 7]


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_so_do_two_plugins(folders):
    def pay(folder):
        import_plugins({"name": "namesake:World"}, folder)
        return find_plugin("method", "namesake:World", "", ()).pay

    assert [pay(folder) for folder in (*folders, *folders)] == [1, 7, 1, 7]


def test_a_spec_without_the_module_does_not_get_an_earlier_specs(folders):
    made("namesake:World", folders[0])

    with pytest.raises(InputError, match="there is no module 'namesake'"):
        made("namesake:World", None)


def test_a_module_with_the_name_of_an_installed_one_is_refused(tmp_path, folders):
    (tmp_path / "random.py").write_text(WORLD.format(helper="wages"))
    installed = sys.modules["random"]

    with pytest.raises(InputError, match=r"random\.py has the name of an installed module"):
        made("random:World", tmp_path)
    assert sys.modules["random"] is installed


def test_a_plugin_that_exits_as_it_is_imported_is_named(tmp_path, folders):
    (tmp_path / "quitter.py").write_text("import sys\nsys.exit(0)")

    with pytest.raises(InputError, match=r"quitter\.py:2\. SystemExit"):
        import_plugins({"name": "quitter:METHOD"}, tmp_path)
