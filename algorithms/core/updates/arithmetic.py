"""What decides a learner's rounding and is not in the spec. A run records it, for its resumes."""

import platform
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch


@dataclass(frozen=True)
class Arithmetic:
    """How a learner computes."""

    processor: str
    """The model of its GPU or CPU. On a CPU this also settles `algo.precision=auto`."""
    compiler: bool
    """Whether it has a compiler."""
    compiled: dict[str, bool | str] = field(default_factory=dict)
    """For each loss that was to be compiled: True, or why it runs eagerly."""
    graphed: list[str] = field(default_factory=list)
    """The losses whose updates are replayed as CUDA graphs."""

    def change_from(self, earlier: "Arithmetic") -> str | None:
        """Return why a resumed run will round differently, if it will."""
        if self.processor != earlier.processor:
            cause = f"learned on {earlier.processor}, and its learner now has {self.processor}"
        elif True in earlier.compiled.values() and not self.compiler:
            cause = "compiled its updates, and here there is no compiler"
        else:
            return None
        return f"The run {cause}. It goes on, but not bit for bit as an unbroken run would."


def processor_of(device: torch.device) -> str:
    """Return the model of a GPU, or of this machine's CPU."""
    if device.type == "cuda":
        return f"a GPU ({torch.cuda.get_device_name(device)})"
    models = []
    with suppress(FileNotFoundError):  # Linux alone has it, and on Arm it names no model.
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"a CPU ({models[0] if models else platform.machine()})"
