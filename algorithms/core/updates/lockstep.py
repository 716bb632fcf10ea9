"""Run several trials in one thread, so that like work of theirs is done at once.

Each is a greenlet, which waits in `together` until the others have come there too, or have ended.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from greenlet import getcurrent, greenlet

J = TypeVar("J")
R = TypeVar("R")


class _Member(greenlet):
    """Gives its parent what it waits for, and at last its result."""


def together(work: Callable[[list[J]], None], kind: Hashable, job: J) -> None:
    """Call `work` on this job, and on any of the same `kind` that its stack's other trials have."""
    member = getcurrent()
    if not isinstance(member, _Member) or member.parent is None:
        return work([job])
    with torch.random.fork_rng(devices=[]):
        member.parent.switch(((work, kind), job))


def in_lockstep(works: Sequence[Callable[[], R]]) -> list[R]:
    """Return their results. An error in joint work is raised in every trial that shares it."""
    members = [_Member(work) for work in works]
    latest: dict[_Member, Any] = {}
    try:
        for member in members:
            latest[member] = member.switch()
        while waiting := [member for member in members if not member.dead]:
            kind = latest[waiting[0]][0]
            alike = [member for member in waiting if latest[member][0] == kind]
            error = _attempt(kind[0], [latest[member][1] for member in alike])
            for member in alike:
                latest[member] = member.throw(error) if error else member.switch()
    finally:
        for member in members:
            member.throw()
    return [latest[member] for member in members]


def _attempt(work: Callable[[list[Any]], None], jobs: list[Any]) -> Exception | None:
    try:
        work(jobs)
    except Exception as error:
        return error
    return None
