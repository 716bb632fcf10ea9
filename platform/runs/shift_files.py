"""`diagnostics/shifts.json` and `shifts.png`: what `evaluate --shifts` leaves for the report."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from PIL import Image

from blockrl.platform.runs.files import SHIFT_SAMPLES, SHIFT_SCORES, json_bytes
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.storage import Storage

if TYPE_CHECKING:
    from blockrl.algorithms.goal.evaluation.robustness import ShiftScores

SCORES = Path(SHIFT_SCORES).name
SAMPLES = Path(SHIFT_SAMPLES).name
"""The first camera's image under each shift, side by side in the scores' order."""
_LARGEST_SAMPLE = 96


def weights_file(run: Path) -> Path:
    """Return the file that tells one of a run's policies from a later one."""
    return RunFolder(run).policy_dir / "weights.safetensors"


def policy_digest(run: Path) -> str:
    """Return the digest of that file."""
    return xxhash.xxh3_64_hexdigest(weights_file(run).read_bytes())


def save_shifts(run: Storage, found: "ShiftScores", policy: str) -> None:
    """Write the scores of the policy with this digest."""
    images = [frame[: frame.shape[1]] for frame in found.samples.values()]
    strip, file = Image.fromarray(np.concatenate(images, axis=1)), io.BytesIO()
    side = min(strip.height, _LARGEST_SAMPLE)
    strip.resize((side * len(images), side), Image.Resampling.BOX).save(file, "PNG")
    scores = {"policy": policy, "split": found.split, "episodes": found.episodes}
    written = json_bytes({**scores, "shifts": found.scores})
    run.attach({SHIFT_SAMPLES: file.getvalue(), SHIFT_SCORES: written})
