"""Keep small work on the calling thread. On a busy machine, torch's threads wait for each other."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_TORCH = ctypes.CDLL(torch._C.__file__)
"""Finds the names of the libraries that this build of torch links to."""


@contextmanager
def one_thread() -> Iterator[None]:
    """Have torch use no further thread for this one's work.

    `torch.set_num_threads` would also reach any thread that the program starts meanwhile.
    """
    threads = torch.get_num_threads()
    with ExitStack() as restoring:
        if set_openmp := getattr(_TORCH, "omp_set_num_threads", None):
            set_openmp(1)
            restoring.callback(set_openmp, threads)
        if set_mkl := getattr(_TORCH, "MKL_Set_Num_Threads_Local", None):
            restoring.callback(set_mkl, set_mkl(1))
        yield
