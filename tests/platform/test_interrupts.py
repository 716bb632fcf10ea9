import signal
import time

from blockrl.platform import interrupts as module


def test_after_sigterm_a_call_on_ray_waits_for_the_rescue_and_then_goes_ahead(monkeypatch):
    monkeypatch.setattr(module, "_DYING_S", 0.0)
    events = []

    def rescue():
        time.sleep(0.3)
        events.append("rescued")

    with module.catching_signals(lambda _: None, "") as interrupts:
        interrupts.patient, interrupts.rescue = True, rescue
        interrupts.wait_until_safe()
        events.append("called")
        signal.raise_signal(signal.SIGTERM)
        interrupts.wait_until_safe()
        events.append("called")

    assert events == ["called", "rescued", "called"]
