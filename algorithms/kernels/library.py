"""Compile the C files for this processor, once, and bind their functions to tensors."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor

from blockrl.envs.errors import InputError

Step = Callable[[], object]
"""A kernel with its arguments."""

GROUP = 16
"""Rows of activations are padded to a multiple of so many numbers."""
SWITCH = "BLOCKRL_KERNELS"
"""The environment variable which, at 0, leaves everything to torch."""

_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno")
_MOST_THREADS = 3


def is_available() -> bool:
    """Return whether the kernels are switched on, and this machine has a compiler for them."""
    return os.environ.get(SWITCH) != "0" and shutil.which(_compiler()[0]) is not None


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
    if not shutil.which(_compiler()[0]):
        warnings.warn(
            "SAC and the VAE train at half their speed or less, since there is no compiler for "
            f"their CPU kernels. Install gcc or clang, or name one in CC: {_compiler()[0]} is not "
            "on the PATH.",
            stacklevel=1,
        )
        return None
    try:
        return ctypes.PyDLL(str(_built()))
    except (OSError, subprocess.CalledProcessError) as error:
        # The fault may pass, and torch rounds differently: the same spec would give two results.
        cause = (getattr(error, "stderr", "") or str(error)).strip()
        raise InputError(
            f"The CPU kernels could not be built. Mend that, or set {SWITCH}=0 to train with torch "
            f"alone, at half the speed or less. The cause: {cause}"
        ) from None


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def _built() -> Path:
    """Return the library's file. Nodes that share a home folder get one for each processor."""
    compiler, folder = [*_compiler(), *_FLAGS], Path(__file__).parent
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
