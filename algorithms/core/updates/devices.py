"""What a learner needs of its device: that it computes, and the same each time."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import torch
from torch.nn import functional

GPU_REMEDY = (
    "Install the torch build that suits the GPU and its driver, or set "
    "resources.gpus_per_learner=0. CUDA 13, which is pip's own, needs driver 580 and a GPU newer "
    "than the V100; others need the build for CUDA 12.6."
)


def prepare_cuda() -> None:
    """Set this process up to train on CUDA. Call it before the first product there."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    # Or `index_add` and `cumsum` add in any order, and a resumed run leaves the unbroken one.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    with suppress(ModuleNotFoundError):  # Older builds of torch have none.
        python_native = importlib.import_module("torch.backends.python_native")
        # These kernels are compiled at their first use, which takes a C compiler and Python.h.
        for language in python_native.available_dsls:
            getattr(python_native, language).disable()


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch's global generators, and make a GPU the current one, until the body ends."""
    on_gpu = device.type == "cuda"
    with (
        torch.random.fork_rng(devices=[device] * on_gpu),
        torch.cuda.device(device) if on_gpu else nullcontext(),
    ):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


def native_bfloat16() -> bool:
    """Return whether this CPU multiplies bfloat16 itself. Others emulate it, slowly."""
    if not hasattr(torch.cpu, "get_capabilities"):  # Before torch 2.11.
        return bool(torch.cpu._is_avx512_bf16_supported())
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def gpu_fault(index: int = 0) -> str | None:
    """Return why this process cannot train on a GPU, or None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a CPU build."
    try:
        prepare_cuda()
        maps = torch.ones(2, 2, 4, 4, device=torch.device("cuda", index), requires_grad=True)
        columns = functional.conv2d(maps, maps).flatten(1)[:, :, None]
        torch.bmm(columns, columns.mT).sum().backward()
        torch.cuda.synchronize(index)
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"torch {torch.__version__} fails on it: {cause}."
    return None
