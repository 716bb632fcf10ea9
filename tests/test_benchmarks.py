"""The benchmarks' command and statistics. No test here depends on how fast anything is."""

import json
import runpy
import subprocess
import sys

import pytest

from benchmarks.timing import Clock, compare, short
from tests.clusters import ROOT

RUN = ROOT / "benchmarks/run.py"


def command(*arguments, cwd):
    return subprocess.run(
        [sys.executable, RUN, *arguments], cwd=cwd, capture_output=True, text=True
    )


class Stopwatch:
    """A clock that moves only as the contenders say."""

    def __init__(self):
        self.now, self.turns = 0.0, []
        self.clock = Clock(lambda: self.now, "tick")

    def contender(self, name, amount, durations):
        durations = iter(durations)

        def work():
            self.turns.append(name)
            self.now += next(durations)
            return amount

        return work


def test_the_ratio_is_of_medians_after_a_warm_up_and_against_the_fastest_peer():
    watch = Stopwatch()
    ours = watch.contender("ours", 60, [1000, 1, 30, 2])  # 60, 2 and 30 a tick
    peers = {
        "erratic": watch.contender("erratic", 12, [0.001, 0.01, 4, 6]),  # 1200, 3 and 2
        "steady": watch.contender("steady", 10, [1000, 2, 1, 5]),  # 5, 10 and 2
    }

    row = compare(ours, peers, "steps", watch.clock, repeats=3)

    assert (row.ours, row.peer, row.ratio) == pytest.approx((30, 5, 6))
    assert row.unit == "steps a tick, beside steady"


def test_contenders_take_turns_and_neither_always_goes_first():
    watch = Stopwatch()
    ours, peer = (watch.contender(name, 1, [1] * 5) for name in "ab")

    compare(ours, {"peer": peer}, "steps", watch.clock, repeats=4)

    assert "".join(watch.turns) == "ab" + "abbaabba"


def test_figures_keep_three_digits():
    assert [short(x) for x in (1_234_567, 16.649, 0.091_54)] == ["1,230,000", "16.6", "0.0915"]


def test_stdout_holds_the_json_and_nothing_else(tmp_path):
    done = command("lava", "--json", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    ((name, row),) = json.loads(done.stdout).items()
    assert name == "lava" and row.keys() == {"ours", "peer", "ratio"}
    assert row["ratio"] == pytest.approx(row["ours"] / row["peer"]) and row["peer"] > 0
    assert "MiniGrid" in done.stderr


def test_an_unknown_name_is_refused_before_anything_runs(tmp_path):
    done = command("lava", "lave", cwd=tmp_path)

    assert (done.returncode, done.stdout) == (2, "")
    assert "'lave'" in done.stderr and "sawyer" in done.stderr and "MiniGrid" not in done.stderr


def test_a_missing_peer_names_its_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    monkeypatch.setitem(sys.modules, "timing", sys.modules["benchmarks.timing"])
    monkeypatch.setattr(sys, "argv", ["run.py", "sac"])

    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(RUN), run_name="__main__")

    assert ".[benchmarks]" in capsys.readouterr().err
