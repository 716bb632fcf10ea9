"""Build the manual as a site, in FOLDER/site: python docs/site/build.py [FOLDER]"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import reference

HERE = Path(__file__).parent
ROOT = HERE.parents[1].resolve()
_LINK = re.compile(r"\]\(([^)#:]+)[)#]")


def linked_files(root: Path) -> set[Path]:
    """Return the README, the manual's pages, and all that those link to."""
    waiting, found = [root / "README.md", *(root / "docs").rglob("*.md")], set()
    while waiting:
        if (path := waiting.pop().resolve()) not in found:
            if not path.is_file():
                sys.exit(f"A page links to {path}, which is not a file.")
            found.add(path)
            if path.suffix == ".md":
                links = _LINK.findall(path.read_text(encoding="utf-8"))
                waiting += [path.parent / link for link in links]
    return found


def build(root: Path, folder: Path) -> int:
    """Return Zensical's status. Pages lie as in the repository, so one link serves in both."""
    for old in ("pages", "api"):
        shutil.rmtree(folder / old, ignore_errors=True)
    for path in linked_files(root):
        copy = folder / "pages" / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".md":
            copy.write_text(reference.filled(path.read_text(encoding="utf-8")), encoding="utf-8")
        else:
            shutil.copyfile(path, copy)
    # mkdocstrings would skip `platform/`, for want of an `__init__.py`.
    package = folder / "api/blockrl"
    shutil.copytree(ROOT / "blockrl", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "platform/__init__.py").touch()
    shutil.copyfile(root / "docs/site/mkdocs.yml", folder / "mkdocs.yml")
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    return subprocess.call(command, cwd=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build/manual")
    sys.exit(build(ROOT, parser.parse_args().folder))
