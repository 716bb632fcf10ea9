"""Frames go from a runner to the learner by reference, and the driver holds stand-ins."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import ObjectLostError

from blockrl.algorithms.core.rllib.failures import LearnerLostError


@dataclass
class Reference:
    """Stands for one entry of a list in Ray's object store."""

    place: int
    stored: Any = None


def fetched(values: Any) -> Any:
    """Return nested lists and dicts with what their references stand for."""
    lists: dict[Any, list[Any]] = {}

    def fetch(value: Any) -> Any:
        if type(value) is dict:
            return {key: fetch(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(fetch, value))
        if not isinstance(value, Reference):
            return value
        if value.stored not in lists:
            lists[value.stored] = ray.get(value.stored)
        return lists[value.stored][value.place]

    try:
        return fetch(values)
    except ObjectLostError:
        raise LearnerLostError("A node died with episodes that were not yet learned.") from None
