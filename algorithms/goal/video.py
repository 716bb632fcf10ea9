"""The policy beside its goal, in each domain."""

import math

import numpy as np
from PIL import Image, ImageDraw

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.scoring import GoalProber, domain_names, scoring_seeds
from blockrl.envs.goal.contract import FRAME_SIZE, Frames

# With this margin both sides of a tile are multiples of 16, as video codecs want.
_MARGIN = 16
_COLUMNS = 4


def record(prober: GoalProber) -> Frames:
    """Return the first scored episode of every domain, as bytes [frames, height, width, 3]."""
    names, seeds = domain_names(prober.facts), scoring_seeds(prober, 1)
    films = prober.probe([Job("evaluate", domain=name, seeds=seeds, film=True) for name in names])
    return tile(dict(zip(names, films, strict=True)), zoom=2)


def tile(films: dict[str, Arrays], zoom: int = 1) -> Frames:
    """Lay out each domain's `film` with its `goal` to the right, under the domain's name."""
    side = FRAME_SIZE * zoom
    width, height = 2 * side + _MARGIN, side + _MARGIN
    columns = min(len(films), _COLUMNS)
    corners = [(index // columns * height, index % columns * width) for index in range(len(films))]
    board = Image.new("RGB", (columns * width, math.ceil(len(films) / columns) * height), "white")
    pen = ImageDraw.Draw(board)
    for name, (top, left) in zip(films, corners, strict=True):
        pen.text((left + _MARGIN // 2, top + 2), name, fill="black")

    steps = len(next(iter(films.values()))["film"])
    video = np.repeat(np.asarray(board)[None], steps, axis=0)
    for result, (top, left) in zip(films.values(), corners, strict=True):
        film = result["film"]
        pair = np.concatenate([film, np.broadcast_to(result["goal"], film.shape)], axis=2)
        rows = slice(top + _MARGIN, top + height)
        across = slice(left + _MARGIN // 2, left + width - _MARGIN // 2)
        video[:, rows, across] = pair.repeat(zoom, axis=1).repeat(zoom, axis=2)
    return video
