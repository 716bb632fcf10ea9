import os
import signal
import threading

import pytest

from blockrl.platform.console import interrupts as module


@pytest.mark.parametrize(
    ("needs_ray", "answers", "expected"),
    [(True, False, ["farewell", 130]), (True, True, []), (False, False, [])],
)
def test_sigterm_ends_only_work_that_needs_a_ray_that_has_gone(
    needs_ray, answers, expected, monkeypatch
):
    events, recorded = [], threading.Event()
    monkeypatch.setattr(module, "_DYING_S", 0.01)
    monkeypatch.setattr(os, "_exit", events.append)

    with module.catching_signals(events.append, "farewell") as interrupts:
        interrupts.patient, interrupts.needs_ray = True, needs_ray
        interrupts.ray_answers = lambda: answers
        interrupts.record_stop = recorded.set
        signal.raise_signal(signal.SIGTERM)
        assert recorded.wait(60)

    assert interrupts.signalled and events[:-1] == expected
