"""Compile the C files for this processor, once, and bind their functions to tensors."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor

Step = Callable[[], object]
"""A kernel with its arguments."""

GROUP = 16
"""Rows of activations are padded to a multiple of so many numbers."""
SWITCH = "BLOCKRL_KERNELS"
"""The environment variable which, at 0, leaves everything to torch."""

_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno")
_MOST_THREADS = 3


def serves(device: torch.device, dtype: torch.dtype = torch.float32) -> bool:
    """Return whether the kernels are there, and beat torch's. They use one thread."""
    suits = device.type == "cpu" and dtype == torch.float32 and os.environ.get(SWITCH) != "0"
    return suits and torch.get_num_threads() <= _MOST_THREADS and _library() is not None


def bind(name: str, *arguments: Tensor | int | float | None) -> Step:
    """Return a call of a C function, which keeps its tensors alive and checks no bounds."""
    converted = [_converted(argument) for argument in arguments]
    return partial(getattr(_library(), name), *converted)


def run(steps: Iterable[Step]) -> None:
    """Call each."""
    for step in steps:
        step()


def new_grad(weight: Tensor) -> Tensor:
    """Give a weight a `grad` of zeros, and return that for a kernel to fill."""
    weight.grad = grad = torch.zeros_like(weight)
    return grad


def padded(width: int) -> int:
    """Return a width rounded up to whole groups."""
    return -(-width // GROUP) * GROUP


class _Pointer(ctypes.c_void_p):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.data_ptr())
        self.storage = tensor.untyped_storage()


def _converted(argument: Tensor | int | float | None) -> object:
    if isinstance(argument, Tensor):
        return _Pointer(argument)
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    return None if argument is None else ctypes.c_long(argument)


@cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.PyDLL(str(_built()))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", "") or str(error)).strip()
        warnings.warn(
            f"blockrl could not build its CPU kernels, so SAC and the VAE train at half their "
            f"speed or less. Install gcc or clang, or name one in CC. The cause: {cause}",
            stacklevel=1,
        )
        return None


def _built() -> Path:
    """Return the library's file. Nodes that share a home folder get one for each processor."""
    compiler, folder = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS], Path(__file__).parent
    call = partial(subprocess.run, check=True, capture_output=True, text=True)
    macros = sorted(call([*compiler, "-dM", "-E", "-"], input="").stdout.splitlines())
    sources = [file.read_bytes() for file in sorted(folder.glob("*.[ch]"))]
    name = hashlib.sha256(repr((compiler, macros, sources)).encode()).hexdigest()[:20]
    library = user_cache_path("blockrl", ensure_exists=True) / f"kernels-{name}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built, files = Path(scratch) / library.name, sorted(folder.glob("*.c"))
            call([*compiler, "-shared", "-fPIC", "-o", built, *files, "-lm"])
            built.replace(library)
    return library
