"""Ship a finished run's policy with blockrl, as `bundled://NAME`."""

import argparse
import shutil
from pathlib import Path

from blockrl.platform.runs.storage import BUNDLED

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("name", metavar="NAME")
    arguments = parser.parse_args()
    folder = BUNDLED / arguments.name
    shutil.copytree(arguments.run / "policy", folder / "policy", dirs_exist_ok=True)
    for name in ("spec.yaml", "summary.json", "progress.csv"):
        shutil.copyfile(arguments.run / name, folder / name)
