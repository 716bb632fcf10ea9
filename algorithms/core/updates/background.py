"""Run the learner's calls beside a driver that plays. The environment keeps the main thread."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

R = TypeVar("R")

_LEAVING_S = 5.0


class Background(threading.Thread, Generic[R]):
    """Does `work` during a `with` block. Leaving the block early cancels it."""

    def __init__(self, work: Callable[[], R]) -> None:
        super().__init__(name="learning", daemon=True)
        self._work = work
        self.future: Future[R] = Future()
        self.cancelled = False

    def run(self) -> None:
        """Keep the work's result, or its error."""
        try:
            self.future.set_result(self._work())
        except BaseException as error:
            self.future.set_exception(error)

    def __enter__(self) -> Future[R]:
        self.start()
        return self.future

    def __exit__(self, *_: object) -> None:
        self.cancelled = True
        self.join(_LEAVING_S)


def stop_if_cancelled() -> None:
    """Raise in a `Background` that nobody waits for. Long loops call this."""
    thread = threading.current_thread()
    if isinstance(thread, Background) and thread.cancelled:
        raise CancelledError
