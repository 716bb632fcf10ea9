"""Ctrl-C and SIGTERM: the first asks work to save and stop, a second stops it at once.

Slurm and systemd send SIGTERM to Ray's processes too, and a call to a Ray that has gone may never
return. Work that needs Ray then ends where it is, and its last checkpoint stands.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

STOPPED = 130
"""The exit status."""

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_DYING_S = 1.0
"""How long Ray usually takes to stop answering after SIGTERM."""
_GRACE_S = 4.0
"""What the main thread gets to stop by itself, if Ray goes later."""


class Interrupts:
    """Whether a signal has come, and what to do then. Any thread may call the functions."""

    def __init__(self) -> None:
        self.signalled = False
        self.patient = False
        """Set while there is something to save. Otherwise the first signal is enough."""
        self.needs_ray = False
        """Set while the work can neither go on nor end without Ray."""
        self.ray_answers: Callable[[], bool] = lambda: True
        self.record_stop: Callable[[], None] = lambda: None
        """Notes in the files that the work has stopped. It needs no Ray."""

    def stranded(self) -> bool:
        """Return whether the work needs a Ray that has gone."""
        return self.needs_ray and not self.ray_answers()


@contextmanager
def catching_signals(say: Callable[[str], None], farewell: str) -> Iterator[Interrupts]:
    """Catch both signals for as long as the body takes, if this is the main thread.

    If SIGTERM has ended a Ray that the body needs, say `farewell` and end the process.
    """
    interrupts, over = Interrupts(), threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupts
        return

    def handle(number: int, frame: FrameType | None) -> None:
        impatient = interrupts.signalled or not interrupts.patient
        interrupts.signalled = True
        if number == signal.SIGTERM:
            threading.Thread(target=watch, daemon=True).start()
            # Waiting here keeps the main thread off a dying Ray, which would end the process.
            time.sleep(_DYING_S * interrupts.needs_ray)
            if interrupts.stranded():
                leave()
        if impatient:
            raise KeyboardInterrupt
        say("Stopping after this iteration, to save. Interrupt again to stop at once.")

    def watch() -> None:
        with suppress(Exception):  # At once, since SIGKILL may follow.
            interrupts.record_stop()
        while not over.wait(_DYING_S):
            if interrupts.stranded() and not over.wait(_GRACE_S):
                leave()

    def leave() -> None:
        try:
            say(farewell)
            interrupts.record_stop()
        finally:
            os._exit(STOPPED)

    previous = {number: signal.signal(number, handle) for number in _SIGNALS}
    try:
        yield interrupts
    finally:
        over.set()
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
