"""The command line."""

from blockrl.platform.cli.commands import main

__all__ = ["main"]
