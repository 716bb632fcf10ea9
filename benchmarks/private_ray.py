"""One Ray for all benchmarks, which talks to nothing but loopback."""

import atexit
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from blockrl.platform.cluster.connection import connected


@contextmanager
def scratch_home() -> Iterator[dict[str, str]]:
    """Yield the environment variables under which Ray starts privately, in a scratch folder."""
    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="rl", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata addresses where it is running.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ADDRESS": "local",
            "RAY_USAGE_STATS_ENABLED": "0",
        }


@cache
def start_ray() -> None:
    """Start Ray, until this process ends."""
    stack = ExitStack()
    atexit.register(stack.close)
    os.environ.update(stack.enter_context(scratch_home()))
    stack.enter_context(connected([]))
