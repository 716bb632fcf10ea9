"""The layout: what the wheel holds, and which way imports run."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.clusters import ROOT

FOLDERS = ("algorithms", "envs", "platform", "tune_specs")


def sources(folder):
    found = (ROOT / folder).rglob("*")
    return [path for path in found if path.is_file() and "__pycache__" not in path.parts]


@pytest.fixture(scope="module")
def as_package(tmp_path_factory):
    """A copy in which `platform` is a package like the others, or the linter would skip it."""
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(ROOT / "blockrl", folder / "blockrl", ignore=shutil.ignore_patterns("*.pyc"))
    (folder / "blockrl/platform/__init__.py").touch()
    return folder


def test_imports_keep_to_their_layers(as_package):
    linter = Path(sys.executable).with_name("lint-imports")
    command = [linter, "--no-cache", "--config", ROOT / "pyproject.toml"]

    result = subprocess.run(command, cwd=as_package, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr


def test_no_modules_import_each_other_in_a_circle(as_package):
    program = """
import graphlib, grimp
graph = grimp.build_graph("blockrl", cache_dir=None)
imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
imports["blockrl"] = imports["blockrl.platform.cli"] = set()  # They offer their modules' names.
print(*graphlib.TopologicalSorter(imports).static_order())
"""
    order = subprocess.check_output([sys.executable, "-c", program], cwd=as_package, text=True)

    assert order.index("blockrl.envs.common.errors") < order.index("blockrl.platform.cli.commands")


@pytest.mark.parametrize("symlinks", [True, False])
def test_the_wheel_holds_every_source_and_data_file(symlinks, tmp_path):
    checkout = tmp_path / "checkout"
    for folder in ("blockrl", *FOLDERS):
        shutil.copytree(ROOT / folder, checkout / folder, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    for folder in () if symlinks else FOLDERS:
        (checkout / "blockrl" / folder).unlink()
        (checkout / "blockrl" / folder).write_text(f"../{folder}")

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(build, cwd=checkout, check=True, capture_output=True)
    listed = subprocess.check_output([sys.executable, "-m", "blockrl", "list"], cwd=checkout)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    expected = {f"blockrl/{p.relative_to(ROOT)}" for folder in FOLDERS for p in sources(folder)}
    root = ("__init__.py", "__main__.py", "api.py", "plugin.py", "py.typed")
    assert held == expected | {f"blockrl/{name}" for name in root}
    assert b"tasid_lock" in listed
