"""Scores under shifts, beside what each shift looks like."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.shifts.catalogue import STRENGTHS, UNSHIFTED, catalogue
from blockrl.platform.report import style
from blockrl.platform.report.blocks import Block, Cell, Chart, Table
from blockrl.platform.report.data.estimates import mean
from blockrl.platform.report.data.groups import Group
from blockrl.platform.report.data.records import Record, number, own_file
from blockrl.platform.report.sections.pictures import DAMAGE, MAX_BYTES, open_image
from blockrl.platform.runs import shift_files
from blockrl.platform.runs.files import read_json
from blockrl.platform.runs.folder import RunFolder

_KNOWN = list(catalogue(scenes=True))
_ROW_INCHES = 0.42
_MOST_DRAWN = len(style.PALETTE)


@dataclass(frozen=True)
class _Shifted:
    """One run's files. The dictionaries go by the shift's name."""

    split: str
    shares: dict[str, float]
    samples: dict[str, NDArray[np.uint8]]


def shift_blocks(place: str, groups: list[Group]) -> Iterator[Block]:
    """Yield a figure and a table, if any run of one task was scored under shifts."""
    found = {group: [s for run in group.finished if (s := _read(run))] for group in groups}
    found = {group: runs for group, runs in found.items() if runs}
    if not found:
        return
    everything = [run for runs in found.values() for run in runs]
    names = [name for name in _KNOWN if any(name in run.shares for run in everything)]
    shares = {
        f"{group.label} (n={len(runs)})": {
            name: [run.shares[name] for run in runs if name in run.shares] for name in names
        }
        for group, runs in found.items()
    }
    caption = (
        f"The final distance in the {everything[0].split} domains, as a share of that of doing "
        "nothing: 0 is perfect, and 1 no better than standing still. Means over n seeds"
    )
    drawn = dict(list(shares.items())[:_MOST_DRAWN])
    colours = style.colours([group.method for group in found][:_MOST_DRAWN])
    kinds = list(dict.fromkeys(name.partition("/")[0] for name in names))
    yield Chart(
        f"{place}, under shifts",
        f"{caption}, with the seeds as dots.",
        lambda figure: _draw(figure, kinds, drawn, colours, everything[0].samples),
        (style.PAGE, 0.7 + _ROW_INCHES * len(kinds)),
    )
    rows: list[dict[str, Cell]] = [
        {"Shift": name, **{label: mean(values[name]) for label, values in shares.items()}}
        for name in names
    ]
    yield Table(f"{place}, shares under shifts", f"{caption}, ± a 95% interval.", rows, folded=True)


def _read(run: Record) -> _Shifted | None:
    folder = RunFolder(run.path).diagnostics_dir
    try:
        if not own_file(folder / shift_files.SCORES, run.path, MAX_BYTES):
            return None
        stored = read_json(folder / shift_files.SCORES)
        scores = stored.get("shifts")
        if not isinstance(scores, dict) or not all(isinstance(s, dict) for s in scores.values()):
            raise InputError("it holds no scores.")
        has_policy = own_file(shift_files.weights_file(run.path), run.path)
        if has_policy and stored.get("policy") != shift_files.policy_digest(run.path):
            raise InputError("it is of an earlier policy. Run `blockrl evaluate --shifts` again.")
        samples = {}
        if scores and own_file(folder / shift_files.SAMPLES, run.path, MAX_BYTES):
            strip = np.asarray(open_image(folder / shift_files.SAMPLES, "PNG").convert("RGB"))
            samples = dict(zip(scores, np.split(strip, len(scores), axis=1), strict=True))
    except DAMAGE as error:
        run.notes.append(f"{shift_files.SCORES} is left out: {error}")
        return None
    shares = {name: number(scores[name].get("share")) for name in _KNOWN if name in scores}
    shares = {name: share for name, share in shares.items() if not math.isnan(share)}
    return _Shifted(str(stored.get("split")), shares, samples) if shares else None


def _draw(
    figure: Figure,
    kinds: list[str],
    shares: dict[str, dict[str, list[float]]],
    colours: list[str],
    samples: dict[str, NDArray[np.uint8]],
) -> None:
    panels = figure.subplots(1, 2 * len(STRENGTHS), sharey=True, width_ratios=(1, 6) * 2)
    widest = max(1.0, *(v for by_name in shares.values() for vs in by_name.values() for v in vs))
    thickness, entries = 0.8 / len(shares), {}
    for strength, frames, bars in zip(STRENGTHS, panels[::2], panels[1::2], strict=True):
        for row, kind in enumerate(kinds):
            name = kind if kind == UNSHIFTED else f"{kind}/{strength}"
            if name in samples:
                box = (0, 1, row + 0.47, row - 0.47)
                frames.imshow(samples[name], extent=box, aspect="auto", interpolation="none")
            for index, (label, by_name) in enumerate(shares.items()):
                if values := by_name.get(name):
                    at = row - 0.4 + thickness * (index + 0.5)
                    entries[label] = bars.barh(at, np.mean(values), thickness, color=colours[index])
                    dots = {"ms": 1.8, "mfc": "white", "mec": style.INK, "mew": 0.4}
                    bars.plot(values, [at] * len(values), "o", **dots)
        frames.set(xticks=[], xlim=(0, 1))
        frames.spines[:].set_visible(False)
        frames.grid(False)
        bars.set(title=strength, xlabel="share of the do-nothing distance", xlim=(0, 1.05 * widest))
        bars.grid(False, axis="y")
        line = style.reference(bars, 1, upright=True)
    for axes in panels:
        axes.tick_params("y", length=0)
    panels[0].set_yticks(range(len(kinds)), [kind.replace("_", " ") for kind in kinds])
    panels[0].set_ylim(len(kinds) - 0.5, -0.5)
    style.legend(figure, {**entries, "do nothing": line})
