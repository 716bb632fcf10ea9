"""The bar moves within an iteration, and no command stays silent."""

import io
import threading
from types import SimpleNamespace

import pytest
import torch

import blockrl
from blockrl.envs.common import tally
from blockrl.platform.console import display
from blockrl.platform.train import forecast
from tests.clusters import wait_for


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, perf_counter=lambda: clock.now)
    for module in (tally, forecast):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(forecast, "TALLY", tally.Tally())
    return clock


def work(clock, unit, count, seconds):
    clock.now += seconds
    forecast.TALLY.add(unit, count)


def test_time_left_follows_each_kind_of_work_and_includes_the_last_score(clock):
    run = forecast.Forecast(0)
    run.expect(0, {"steps": 300, "vae updates": 100}, "starting")

    work(clock, "steps", 100, 10)
    first = run.read()
    work(clock, "vae updates", 10, 20)
    second = run.read()
    clock.now += 60  # Compiling is no update's time.
    forecast.TALLY.announce("compiling")
    third = run.read()
    work(clock, "vae updates", 90, 180)
    run.expect(1, {"steps": 200, "vae updates": 0}, "iteration 1")
    last = run.read()

    assert (second.seconds_left, last.seconds_left) == pytest.approx((20 + 180, 20))
    assert 0 < first.share < second.share < third.share < last.share < 1
    assert (second.text, third.text) == ("starting  (10 vae updates)", "starting  (compiling)")


def test_without_a_schedule_the_pace_so_far_counts(clock):
    run = forecast.Forecast(0.5)
    run.expect(0.5, None, "")
    assert run.read().seconds_left is None

    clock.now += 10
    run.expect(0.6, None, "")
    clock.now += 4

    assert run.read().seconds_left == pytest.approx(40 + 10 - 4)


def test_a_display_speaks_up_while_the_main_thread_is_busy(monkeypatch):
    monkeypatch.setattr(display, "_BEAT_S", 0.01)
    monkeypatch.setattr(display, "_SILENCE_S", 0.02)

    with display.Display(stream := io.StringIO()) as shown:
        tally.TALLY.announce("reading logs")
        wait_for(lambda: "reading logs" in stream.getvalue(), "a line before any bar", 30)
        shown.update(0.25, "1 of 4 trials")
        wait_for(lambda: stream.getvalue().count("25%  1 of 4") > 2, "the bar again", 30)

    assert "progress" not in [thread.name for thread in threading.enumerate()]


def test_a_policy_acts_on_one_thread_and_leaves_its_hosts_as_they_were():
    policy, seen, threads = blockrl.load_policy("bundled://reach"), [], torch.get_num_threads()
    image = torch.zeros(48, 48, 3, dtype=torch.uint8).numpy()

    def look(*_):
        seen.append(torch.get_num_threads())
        (other := threading.Thread(target=lambda: seen.append(torch.get_num_threads()))).start()
        other.join()

    policy.log_error.register_forward_hook(look)
    torch.set_num_threads(3)
    try:
        policy.act({"observation": image, "desired_goal": image})
        assert (seen, torch.get_num_threads()) == ([1, 3] * 2, 3)  # The goal, then the frame.
    finally:
        torch.set_num_threads(threads)
