"""The policy beside its goal, in each domain."""

import math

import numpy as np
from PIL import Image, ImageDraw

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.evaluation.scoring import GoalEvaluator, domain_names, scoring_seeds
from blockrl.algorithms.goal.rollout.collector import GoalCollector
from blockrl.envs.goal.contract import Frames

_MARGIN = 16
"""Around a tile, whose sides are then rounded up to multiples of it, as video codecs want."""
_COLUMNS = 4


def record(evaluator: GoalEvaluator) -> Frames:
    """Return the first scored episode of every domain, as bytes [frames, height, width, 3]."""
    names, seeds = domain_names(evaluator.task_spec), scoring_seeds(evaluator, 1)
    films = evaluator.evaluate(
        [
            RolloutRequest(GoalCollector.evaluate, domain=name, seeds=seeds, film=True)
            for name in names
        ]
    )
    return tile(dict(zip(names, films, strict=True)), zoom=2)


def tile(films: dict[str, Arrays], zoom: int = 1) -> Frames:
    """Lay out each domain's `film` with its `goal` to the right, under the domain's name."""
    steps, tall, wide, _ = max(result["film"].shape for result in films.values())
    tall, wide = tall * zoom, 2 * wide * zoom
    height, width = (_MARGIN * (math.ceil(side / _MARGIN) + 1) for side in (tall, wide))
    columns = min(len(films), _COLUMNS)
    corners = [(index // columns * height, index % columns * width) for index in range(len(films))]
    board = Image.new("RGB", (columns * width, math.ceil(len(films) / columns) * height), "white")
    pen = ImageDraw.Draw(board)
    for name, (top, left) in zip(films, corners, strict=True):
        pen.text((left + _MARGIN // 2, top + 2), name, fill="black")

    video = np.repeat(np.asarray(board)[None], steps, axis=0)
    for result, (top, left) in zip(films.values(), corners, strict=True):
        film = result["film"].take(range(steps), axis=0, mode="clip")
        pair = np.concatenate([film, np.broadcast_to(result["goal"], film.shape)], axis=2)
        rows = slice(top + _MARGIN, top + _MARGIN + tall)
        across = slice(left + _MARGIN // 2, left + _MARGIN // 2 + wide)
        video[:, rows, across] = pair.repeat(zoom, axis=1).repeat(zoom, axis=2)
    return video
