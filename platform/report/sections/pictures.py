"""A goal run's `diagnostics/`: t-SNE, reconstructions, and the policy at work."""

import csv
import io
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from blockrl.envs.common.errors import InputError
from blockrl.platform.report import style
from blockrl.platform.report.blocks import Animation, Block, Chart
from blockrl.platform.report.data.groups import Group, shown, split
from blockrl.platform.report.data.records import number, own_file
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.progress_log import read_rows

MAX_PIXELS = 16_000_000
MAX_BYTES = 8 << 20

DAMAGE = (ValueError, OSError, SyntaxError, csv.Error, Image.DecompressionBombError)
_MARKERS = "o^s"
_ROWS = ("frame", "decoded", "decoded for\nanother domain")


def pictures(place: str, group: Group) -> Iterator[Block]:
    """Yield the pictures of the group's lowest seed that has any. Damage goes in its notes."""
    rows = _ROWS if group.settings.get("algo.domain_decoder") else _ROWS[:2]
    readers: dict[str, Callable[[Path, str, str], Block]] = {
        "tsne.csv": _tsne,
        "policy.gif": _policy,
        "reconstructions.png": partial(_reconstructions, rows),
    }
    for run in group.finished or group.runs:
        folder = RunFolder(run.path).diagnostics_dir
        if not folder.is_dir():
            continue
        for name, read in readers.items():
            try:
                if own_file(folder / name, run.path, MAX_BYTES):
                    yield read(folder / name, f"{place}, {group.title}", f"One seed: {run.name}.")
            except DAMAGE as error:
                run.notes.append(f"{name} is left out: {error}")
        return


def _tsne(path: Path, title: str, source: str) -> Chart:
    domains = split(read_rows(path), lambda row: row.get("domain"))
    points = [np.array([[number(row.get(k)) for k in "xy"] for row in rows]) for rows in domains]
    if not 0 < len(domains) <= len(style.PALETTE) or math.isnan(np.concatenate(points).sum()):
        raise InputError("it is not a table of x, y and domain.")

    def draw(figure: Figure) -> None:
        axes, entries = figure.subplots(), {}
        for index, (rows, xy) in enumerate(zip(domains, points, strict=True)):
            marker, colour = _MARKERS[index % len(_MARKERS)], style.PALETTE[index]
            name = shown(rows[0].get("domain"))
            entries[name] = axes.plot(*xy.T, marker, color=colour, mfc="none", mew=0.7)[0]
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
        style.legend(figure, entries)

    caption = f"Latents of the same states in each domain. Aligned domains overlap. {source}"
    return Chart(f"{title}, t-SNE", caption, draw, (style.COLUMN, 2.4))


def _reconstructions(names: tuple[str, ...], path: Path, title: str, source: str) -> Chart:
    sheet = np.asarray(open_image(path, "PNG").convert("RGB"))
    side = len(sheet) / len(names)

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.imshow(sheet, interpolation="none")
        axes.set_xticks([])
        axes.set_yticks((np.arange(len(names)) + 0.5) * side, names)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.grid(False)

    height = 0.15 + (style.PAGE - 1) * np.clip(sheet.shape[0] / sheet.shape[1], 0.1, 1)
    caption = f"Frames from the replay buffer, and what the VAE makes of their latents. {source}"
    return Chart(f"{title}, reconstructions", caption, draw, (style.PAGE, float(height)))


def _policy(path: Path, title: str, source: str) -> Animation:
    open_image(path, "GIF")
    caption = f"One episode in each domain, with its goal to the right. {source}"
    return Animation(f"{title}, the policy", caption, path.read_bytes())


def open_image(path: Path, kind: str) -> Image.Image:
    """Decode one format only: some of Pillow's others start programs."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(path.read_bytes()), formats=[kind])
    except Image.UnidentifiedImageError:
        raise InputError(f"it is not a {kind} image.") from None
    if image.width * image.height > MAX_PIXELS:
        raise InputError(f"it has more than {MAX_PIXELS:,} pixels.")
    image.load()
    return image
