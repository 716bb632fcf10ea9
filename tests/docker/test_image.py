"""The image's files, short of building it: docker/rehearse.sh does that."""

import os
import re
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.programs import program

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def lines_of(name):
    return [line for line in (ROOT / name).read_text().splitlines() if line and line[0] != "#"]


@pytest.mark.parametrize(
    ("linter", "pattern"), [("hadolint", "Dockerfile"), ("shellcheck", "*.sh")]
)
def test_the_linters_find_nothing(linter, pattern):
    files = list((ROOT / "docker").glob(pattern))

    result = subprocess.run([program(linter), *files], capture_output=True, text=True)

    assert files
    assert (result.returncode, result.stdout) == (0, "")


def test_every_dependency_is_pinned_within_its_range():
    pinned = (line.split("==") for line in lines_of("constraints.txt"))
    pins = {canonicalize_name(name): version for name, version in pinned}
    project = PYPROJECT["project"]
    wanted = [
        Requirement(text)
        for texts in (project["dependencies"], *project["optional-dependencies"].values())
        for text in texts
        if not text.startswith("blockrl")
    ]

    for requirement in wanted:
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and pin in requirement.specifier, f"pin {requirement} in constraints.txt"
    assert "+" not in pins["torch"]  # A local version would rule out the CUDA build.


def test_every_pin_installs_on_debian_12s_python():
    pins = dict(line.split("==") for line in lines_of("constraints.txt"))
    pins = {canonicalize_name(name): Version(version) for name, version in pins.items()}
    accepted = {
        package.name: SpecifierSet(package.metadata.get("Requires-Python", ""))
        for package in metadata.distributions()
        if pins.get(canonicalize_name(package.name)) == Version(Version(package.version).public)
    }

    assert "soupsieve" in accepted, "run scripts/setup test"
    assert {name: pythons for name, pythons in accepted.items() if "3.11.2" not in pythons} == {}


def test_the_build_gets_the_package_and_nothing_that_is_not_listed():
    rules = lines_of(".dockerignore")
    needed = [
        *PYPROJECT["tool"]["setuptools"]["package-dir"].values(),
        PYPROJECT["project"]["readme"],
    ]

    assert rules[0] == "*"
    assert {f"!{name}" for name in needed} <= set(rules)


def enter(tmp_path, *arguments, home=None):
    """Run the entry point, with a `blockrl` that prints its arguments."""
    (tmp_path / "blockrl").write_text('#!/bin/sh\nprintf "%s|" blockrl "$@"')
    (tmp_path / "blockrl").chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{os.defpath}",
        "HOME": str(home or tmp_path),
        "TMPDIR": str(tmp_path),
    }
    return subprocess.check_output([ROOT / "docker/entrypoint.sh", *arguments], env=env, text=True)


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (
            ["train", "pasf", "reach", "description=a b"],
            "blockrl|train|pasf|reach|description=a b|",
        ),
        (["export", "run"], "blockrl|export|run|"),  # Also a word of the shell's.
        (["--help"], "blockrl|--help|"),
        ([], "blockrl|"),
        (["blockrl", "list"], "blockrl|list|"),
        (["bash", "-c", "echo shell"], "shell\n"),
    ],
)
def test_the_entry_point_runs_programs_and_blockrl_commands(tmp_path, arguments, output):
    assert enter(tmp_path, *arguments) == output


def test_a_user_without_a_home_gets_one(tmp_path):
    assert enter(tmp_path, "printenv", "HOME").strip() == str(tmp_path)
    assert Path(enter(tmp_path, "printenv", "HOME", home=tmp_path / "absent").strip()).is_dir()


def test_the_image_finds_gkes_driver_and_compiles_no_kernel():
    settings = dict(re.findall(r"(\w+)=(\S+)", "\n".join(lines_of("docker/Dockerfile"))))

    assert "/usr/local/nvidia/lib64" in settings["LD_LIBRARY_PATH"].split(":")
    assert settings["TORCH_DISABLE_NATIVE_JIT"] == "1"


def test_the_manual_stops_containers_with_the_flag_that_every_client_has():
    manual = (ROOT / "docs/docker.md").read_text()

    assert "docker stop -t " in manual and "--timeout" not in manual
