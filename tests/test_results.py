"""The published results are what `results/runs.csv` holds."""

import importlib
import shlex

import pandas as pd
import pytest

from blockrl.envs.registry import ENVIRONMENTS
from blockrl.platform.spec.raw import spec_from_names
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.spec.syntax import parse_overrides
from tests.clusters import ROOT


@pytest.fixture
def publish(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "results")
    return importlib.import_module("publish")


@pytest.fixture
def cells(publish):
    return importlib.import_module("cells")


def test_the_page_is_up_to_date(publish):
    assert publish.page() == publish.PAGE.read_text(encoding="utf-8"), "Run results/publish.py."
    assert publish.readme() == publish.README.read_text(encoding="utf-8")


def test_the_readme_names_the_strongest_baseline_that_never_saw_the_test_domains(publish):
    runs, shifts = publish.reported(), publish.reported(publish.table.SHIFTS)
    runs.loc[runs["algo"] == "dbc", "test"] = 0.002
    runs.loc[runs["settings"] == "algo.train_on=test", "test"] = 0.001

    reach = next(publish.goal_tables.headline(runs, shifts))

    assert reach["The strongest baseline"] == "0.002 [3] DBC"


@pytest.mark.parametrize("scenes", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_each_rows_command_gives_that_rows_settings(publish, scenes):
    rows = publish.table.read()
    rows = rows[rows["env"].isin(ENVIRONMENTS) != scenes]
    assert len(rows)
    for setting, _ in rows.groupby(publish.table.SETTING):
        algo, env, *words = shlex.split(publish.table.command(*setting))

        spec = resolve(spec_from_names(algo, env, parse_overrides(words)), complete=True)

        assert tuple(publish.table.name_of(spec).values()) == (*setting, 0)


@pytest.mark.parametrize(
    ("test", "cell"),
    [([0.5, 0.8], "0.500, 0.800"), ([0.1, 0.95], "0.100, 0.950°"), ([], "not run")],
)
def test_a_method_has_learned_only_if_every_seed_beats_doing_nothing(cells, test, cell):
    assert cells.distance(pd.DataFrame({"test": test, "do_nothing": 1})) == cell


def test_times_from_different_processors_are_never_mixed(cells):
    slowest, slow = list(cells.MARKS)[:-3:-1]
    group = pd.DataFrame({"processor": [slowest, slow, slowest], "cpu_s": [900, 300, 800]})

    assert cells.cpu_time(group) == "300" + cells.MARKS[slow]
