"""Errors from actors. They travel as values: RLlib takes a raised one for a broken actor."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blockrl.algorithms.core.trainer import DivergedError
from blockrl.envs.common.errors import InputError


class WorkerError(RuntimeError):
    """Code on an actor raised. The message ends with its traceback there."""


class LearnerLostError(RuntimeError):
    """A learner actor died with its state, or a node with episodes that it had yet to get."""


@dataclass(frozen=True)
class _Failure:
    error: Exception


def guarded(work: Callable[[], Any], where: str) -> Any:
    """Return the result of `work`, or its error in a form that survives pickling."""
    try:
        return work()
    except (InputError, DivergedError, LearnerLostError) as error:
        return _Failure(error)
    except Exception as error:
        summary = f"{type(error).__name__}: {error}"
        return _Failure(WorkerError(f"{summary}\nOn {where}:\n{traceback.format_exc().rstrip()}"))


def unwrap(answer: Any) -> Any:
    """Return what `guarded` returned, or raise what it caught."""
    if isinstance(answer, _Failure):
        raise answer.error
    return answer
