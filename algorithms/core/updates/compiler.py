"""Compile an update's body with AOTInductor, torch's ahead-of-time compiler, and keep the result.

The compiler runs in a process of its own. A learner then never pays for its memory, and a later run
loads the code in milliseconds.
"""

import functools
import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs
import torch
from filelock import FileLock
from torch import Tensor

from blockrl.algorithms.core.updates.arithmetic import processor_of
from blockrl.algorithms.core.updates.program import Body, NotCompilableError

Compiled = Callable[[list[Tensor]], Sequence[Tensor]]

_BUILDER = Path(__file__).with_name("building.py")


def is_disabled() -> bool:
    """Return whether torch's own switch turns compiling off."""
    return os.getenv("TORCH_COMPILE_DISABLE") == "1"


def has_compiler() -> bool:
    """Return whether the C++ compiler that torch calls is here."""
    return bool(shutil.which(os.getenv("CXX", "clang++" if sys.platform == "darwin" else "g++")))


def compiled(body: Body) -> Compiled:
    """Return the body as machine code, or raise `NotCompilableError`."""
    threads, processor = torch.get_num_threads(), processor_of(body.inputs[-1].device)
    capability = torch.backends.cpu.get_cpu_capability()
    facts = body, threads, processor, capability, torch.__version__, _BUILDER.read_bytes()
    folder = platformdirs.user_cache_path("blockrl") / "updates"
    file = folder / f"{hashlib.blake2b(repr(facts).encode(), digest_size=16).hexdigest()}.pt2"
    if file in _refusals:
        raise NotCompilableError(_refusals[file])
    if not file.exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(file.with_suffix(".lock")):
                if not file.exists():
                    _build(body, threads, file)
        except PermissionError as error:
            raise NotCompilableError(f"{folder} cannot be written: {error.strerror}") from None
    return _load(file)


def traced(body: Body) -> Compiled:
    """Return the body as torch's own kernels, one after another. It needs no compiler."""
    from blockrl.algorithms.core.updates.building import Step  # It imports torch's tracers.

    if (key := repr(body)) not in _traces:
        try:
            step = Step(body)
        except Exception as error:
            raise NotCompilableError(f"torch cannot trace it: {error}".partition("\n")[0]) from None
        _traces[key] = lambda inputs: step(*inputs)
    return _traces[key]


_traces: dict[str, Compiled] = {}
_refusals: dict[Path, str] = {}


def _build(body: Body, threads: int, file: Path) -> None:
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        made, module = Path(scratch) / file.name, f"{__package__}.{_BUILDER.stem}"
        paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        done = subprocess.run(
            [sys.executable, "-m", module, made],
            input=pickle.dumps(body),
            env=os.environ | paths | {"OMP_NUM_THREADS": str(threads)},
            capture_output=True,
            start_new_session=True,  # Ctrl-C lets the iteration end, and so must not end this.
        )
        if done.returncode < 0:  # To go on eagerly would give one spec two results.
            raise RuntimeError(
                f"Signal {-done.returncode} ended torch's compiler. If memory ran out, set "
                "algo.compile=false."
            )
        if done.returncode:
            cause = done.stdout.decode(errors="replace").strip().rpartition("\n")[2]
            _refusals[file] = f"torch's compiler failed with {cause or 'no message'}"
            raise NotCompilableError(_refusals[file])
        made.replace(file)


@functools.cache
def _load(file: Path) -> Compiled:
    # `torch._inductor.aoti_load_package` wraps this, and imports the whole compiler to do so.
    loader = torch._C._aoti.AOTIModelPackageLoader(str(file), "model", True, 1, -1)
    run: Compiled = loader.run
    return run
