"""Ctrl-C and SIGTERM: the first asks work to save and stop, a second stops it at once.

Slurm, systemd and Kubernetes send SIGTERM to Ray's processes too, and a call to a Ray that has
gone may never return, or end the driver. So a thread of its own answers SIGTERM, whatever the main
one is doing.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOPPED = 130
"""The exit status."""

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_S = 4.0
"""What the main thread gets to stop by itself, once Ray has gone."""
_DYING_S = 4.0
"""A Ray that still answers so long after SIGTERM did not get it."""


class Interrupts:
    """Whether a signal has come, and what to do then. Another thread calls the functions."""

    def __init__(self) -> None:
        self.signalled = False
        self.terminated = False
        """Whether a signal was SIGTERM."""
        self.ray_spared = False
        """Set once the rescue is over, and for as long as Ray is seen to outlive that signal."""
        self.patient = False
        """Set while there is something to save. Otherwise the first signal is enough."""
        self.rescue: Callable[[], None] = lambda: None
        """Saves what can be saved without Ray."""
        self.ray_answers: Callable[[], bool] = lambda: True

    def wait_until_safe(self) -> None:
        """Return when Ray may be called. If SIGTERM has ended it, the process ends meanwhile."""
        while self.terminated and not self.ray_spared:
            time.sleep(0.1)


@contextmanager
def catching_signals(say: Callable[[str], None], farewell: str) -> Iterator[Interrupts]:
    """Catch both signals for as long as the body takes, if this is the main thread.

    If SIGTERM has ended Ray too and the body does not stop, say `farewell` and end the process.
    """
    interrupts, over = Interrupts(), threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupts
        return

    def handle(number: int, frame: FrameType | None) -> None:
        impatient = interrupts.signalled or not interrupts.patient
        interrupts.signalled = True
        interrupts.terminated |= number == signal.SIGTERM
        if impatient:
            raise KeyboardInterrupt
        say("Stopping after this iteration, to save. Interrupt again to stop at once.")

    def rescue() -> None:
        try:
            interrupts.rescue()
        except Exception as error:
            say(f"warning: Saving failed. {error}")

    def watch() -> None:
        while (number := signals.recv(1)) != bytes([signal.SIGTERM]):
            if not number:
                return
        dead_by = time.monotonic() + _DYING_S
        rescue()
        while interrupts.ray_answers():
            interrupts.ray_spared = time.monotonic() > dead_by
            if over.wait(0.5):
                return
        interrupts.ray_spared = False
        if not over.wait(_GRACE_S):
            rescue()
            say(farewell)
            os._exit(STOPPED)

    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    earlier_wakeup = signal.set_wakeup_fd(wakeup.fileno())
    previous = {number: signal.signal(number, handle) for number in _SIGNALS}
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield interrupts
    finally:
        over.set()
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        signal.set_wakeup_fd(earlier_wakeup)
        wakeup.shutdown(socket.SHUT_WR)
        watcher.join()
        wakeup.close()
        signals.close()
