"""Choose how MuJoCo renders without a display, on the machine that does the rendering."""

import contextlib
import functools
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from blockrl.envs.common.errors import InputError

# OSMesa is first because its pixels do not depend on a node's graphics card.
_HEADLESS = ("osmesa", "egl")
_NATIVE = {"darwin": "cgl", "win32": "glfw"}
_CONTEXT_HOLDERS = ("mujoco", "mujoco.gl_context", "mujoco.rendering.classic.gl_context")
_PROBE_SECONDS = 120
_PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50).free()
context.free()
"""


def choose_backend() -> str:
    """Return a backend that renders here, and make MuJoCo use it, before or after import.

    `MUJOCO_GL`, or else `PYOPENGL_PLATFORM`, is respected. Each candidate is tried in a child
    process, since a broken driver can crash its host, and a process gets only one choice.

    Raises:
        InputError: None works. The message says what to install.
    """
    faults = []
    for backend in _candidates():
        if (fault := _probe(backend)) is None:
            _select(backend)
            return backend
        faults.append(f"{backend}: {fault}")
    chosen = next((name for name in ("MUJOCO_GL", "PYOPENGL_PLATFORM") if _setting(name)), None)
    unset = f"Unset {chosen}, which is {os.environ[chosen]!r}, or install" if chosen else "Install"
    raise InputError(
        f"MuJoCo cannot render on this machine ({'; '.join(faults)}). {unset} OSMesa "
        "(`apt-get install libosmesa6`) or EGL (`apt-get install libegl1 libgl1`)."
    )


def offer_backend() -> None:
    """Choose a backend for an environment that has MuJoCo, and may or may not render with it."""
    on_screen = "OpenGL" in sys.modules and "DISPLAY" in os.environ  # It has made its own choice.
    if not on_screen:
        with contextlib.suppress(InputError):
            choose_backend()


@contextlib.contextmanager
def awaiting_mujoco() -> Iterator[None]:
    """Offer a backend just before anything in this block imports MuJoCo."""
    sys.meta_path.insert(0, watcher := _ImportWatcher())
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)


class _ImportWatcher:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "mujoco":
            offer_backend()


def _select(backend: str) -> None:
    os.environ.update(_variables(backend))
    if backend not in _HEADLESS:
        return
    # PyOpenGL binds to a platform on import. Whoever imported it too early keeps that copy.
    bound = getattr(sys.modules.get("OpenGL.platform"), "PLATFORM", None)
    if bound and backend not in type(bound).__name__.lower():
        _forget_opengl()
    # mujoco reads MUJOCO_GL once, on import. If that was too early, its modules hold GLFW.
    for holder in [sys.modules[name] for name in _CONTEXT_HOLDERS if name in sys.modules]:
        vars(holder)["GLContext"] = importlib.import_module(f"mujoco.{backend}").GLContext
    # So does dm_control, which RLlib imports if it is installed.
    if (control := sys.modules.get("dm_control._render")) and backend != control.BACKEND:
        importlib.reload(control)
    release_importer()


def release_importer() -> None:
    """Drop the frames of an ImportError that PyOpenGL 4 keeps. They hold a run and its buffers."""
    for kept in getattr(sys.modules.get("OpenGL._dispatch"), "__dict__", {}).values():
        if isinstance(kept, BaseException):
            kept.__traceback__ = None


def _forget_opengl() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == "OpenGL"]:
        del sys.modules[name]
    lists: list[list[Any]] = [sys.meta_path, sys.path_hooks]  # PyOpenGL 4 adds to both.
    for hooks in lists:
        hooks[:] = [at for at in hooks if not getattr(at, "__module__", "").startswith("OpenGL")]
    sys.path_importer_cache.clear()


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _candidates() -> tuple[str, ...]:
    if backend := _setting("MUJOCO_GL"):
        return (backend,)
    if (backend := _setting("PYOPENGL_PLATFORM")) in _HEADLESS:
        return (backend,)
    return (_NATIVE[sys.platform],) if sys.platform in _NATIVE else _HEADLESS


def _variables(backend: str) -> dict[str, str]:
    # Mesa's worker threads cost more than they save on small frames.
    variables = {"MUJOCO_GL": backend, "LP_NUM_THREADS": os.environ.get("LP_NUM_THREADS", "0")}
    return variables | ({"PYOPENGL_PLATFORM": backend} if backend in _HEADLESS else {})


@functools.cache
def _probe(backend: str) -> str | None:
    """Return why `backend` cannot render, or None if it can."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env={**os.environ, **_variables(backend)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_PROBE_SECONDS} s"
    if child.returncode == 0:
        return None
    errors = [line for line in child.stderr.splitlines() if "Error" in line and line[0] != " "]
    return errors[0][:200] if errors else f"exit status {child.returncode}"
