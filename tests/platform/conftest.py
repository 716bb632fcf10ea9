import os
import warnings
from types import SimpleNamespace

import pytest

from blockrl.platform.cli import main


@pytest.fixture
def cli(capfd):
    """Run a command in this process, and return its status and what it printed."""

    def run(*arguments):
        capfd.readouterr()
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(status=exit_.value.code or 0, out=out, err=err)

    return run


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path):
    before = os.getcwd()  # noqa: PTH109
    os.chdir(tmp_path)
    yield
    os.chdir(before)
