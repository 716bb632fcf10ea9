"""The tutorials run as they are written, and the site builds with every link whole."""

import re
import runpy
import subprocess
import sys

import nbclient
import nbformat
import pytest
from bs4 import BeautifulSoup
from ruamel.yaml import YAML

import blockrl
from blockrl.algorithms.core.registry.methods import ALGORITHMS
from tests.clusters import ROOT

TUTORIALS = ROOT / "docs" / "tutorials"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUNNERS = {"bash": ["bash", "-euc"], "python": [sys.executable, "-c"]}
SLOW = pytest.mark.exhaustive
MADE = {
    "mujoco-scene": ["sheet.png", "runs/arm/diagnostics/foreground.png", "arm.gif", "arm.onnx"],
    "discrete-world": ["runs/ledge/policy"],
    "method": ["dimmed.html", "runs/chosen/policy"],
    "cluster": ["runs/mmd/trials.csv", "runs/mmd/best.yaml", "mmd.html"],
}


def at_smoke(code):
    code = code.replace(" preset=cpu", "")
    return re.sub(r"blockrl (train|sweep|check) .*", r"\g<0> preset=smoke", code)


def on(cluster):
    return cluster.env | {"RAY_ADDRESS": cluster.address, "MPLBACKEND": "agg"}


@pytest.fixture
def build(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/site")
    return runpy.run_path(f"{ROOT}/docs/site/build.py")["build"]


def test_every_tutorial_is_run():
    assert {page.stem for page in TUTORIALS.glob("*.md")} == {*MADE, "figure"}


@pytest.mark.parametrize(
    "name", [n if n == "discrete-world" else pytest.param(n, marks=SLOW) for n in MADE]
)
def test_a_tutorial_runs(name, cluster, tmp_path):
    env = on(cluster) | {"RAY_API_SERVER_ADDRESS": cluster.dashboard}

    for language, file, code in BLOCK.findall((TUTORIALS / f"{name}.md").read_text("utf-8")):
        if file:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text(code)
        elif language in RUNNERS:
            command = [*RUNNERS[language], at_smoke(code)]
            subprocess.run(command, cwd=tmp_path, env=env, check=True, timeout=900)

    assert [file for file in MADE[name] if not (tmp_path / file).exists()] == []
    assert set(blockrl.load_runs(tmp_path / "runs")["status"]) == {"finished"}


def test_the_notebook_is_the_first_tutorial():
    notebook = runpy.run_path(ROOT / "docs/site/notebook.py")["convert"]()

    assert notebook == nbformat.read(TUTORIALS / "figure.ipynb", 4), "Run docs/site/notebook.py."


@SLOW
def test_the_notebook_runs(cluster, tmp_path):
    notebook = nbformat.read(TUTORIALS / "figure.ipynb", 4)
    for cell in notebook.cells:
        cell.source = at_smoke(cell.source)

    nbclient.NotebookClient(notebook, timeout=900).execute(cwd=tmp_path, env=on(cluster))

    assert (tmp_path / "figure.html").exists() and (tmp_path / "episodes.png").exists()
    assert list(blockrl.load_runs(tmp_path / "runs")["status"]) == ["finished"] * 18


def test_the_site_builds_and_its_reference_comes_from_the_code(build, tmp_path):
    assert build(ROOT, tmp_path) == 0

    settings, commands, api = (
        BeautifulSoup((tmp_path / f"site/docs/reference/{name}.html").read_bytes(), "html.parser")
        .find("article")
        .get_text()
        for name in ("settings", "commands", "api")
    )
    for entry in ALGORITHMS.values():
        assert all(key in settings for key in entry.settings().model_fields)
    assert "--dry-run" in commands and "--shifts" in commands
    assert all(name in api for name in (*blockrl.__all__, "check_method", "GoalParts"))


def test_every_page_is_in_the_sites_menu():
    menu = (ROOT / "docs/site/mkdocs.yml").read_text("utf-8").split()

    assert {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")} <= set(menu)


@pytest.mark.parametrize("link", ["docs/gone.md", "docs/kept.md#gone", "examples/gone.py"])
def test_a_broken_link_fails_the_build(link, build, tmp_path, capfd):
    (tmp_path / "docs/site").mkdir(parents=True)
    (tmp_path / "docs/site/mkdocs.yml").write_text("{site_name: test, docs_dir: pages}")
    (tmp_path / "docs/kept.md").write_text("# Kept")
    (tmp_path / "README.md").write_text(f"[Kept](docs/kept.md#kept) and [gone]({link})")

    with pytest.raises(SystemExit) as stopped:
        sys.exit(build(tmp_path, tmp_path / "site"))

    said = re.sub(r"\x1b\[[\d;]*m", "", capfd.readouterr().err)
    assert stopped.value.code and link in f"{stopped.value} {said}"


def test_the_citation_is_of_this_version():
    assert YAML().load(ROOT / "CITATION.cff")["version"] == blockrl.__version__
