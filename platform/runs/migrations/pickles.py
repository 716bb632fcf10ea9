"""RLlib's own checkpoints, from format 1."""

import sys


def alias_classes(package: str) -> None:
    """Let them find a method's classes in `<package>.algorithm`, where those were."""
    sys.modules[f"{package}.algorithm"] = sys.modules[package]
