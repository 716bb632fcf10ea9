"""Ctrl-C and SIGTERM: the first asks work to save and stop, a second stops it at once."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    """Whether a signal has come."""

    def __init__(self) -> None:
        self.signalled = False
        self.patient = False
        """Set while there is something to save. Otherwise the first signal is enough."""


@contextmanager
def catching_signals(say: Callable[[str], None]) -> Iterator[Interrupts]:
    """Catch both signals for as long as the body takes, if this is the main thread."""
    interrupts = Interrupts()

    def handle(number: int, frame: FrameType | None) -> None:
        if interrupts.signalled or not interrupts.patient:
            raise KeyboardInterrupt
        interrupts.signalled = True
        say("Stopping after this iteration, to save. Interrupt again to stop at once.")

    main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in _SIGNALS if main}
    try:
        yield interrupts
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
