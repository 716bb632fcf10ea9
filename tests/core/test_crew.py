import numpy as np
import pytest

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.crew import Crew, Progress
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.streams import stream


def new_crew(seed):
    def run_jobs(snapshot, jobs):
        return [{"episodes": 2, "env_steps": 10, "draw": stream(key).random()} for _, key in jobs]

    return Crew(None, None, seed, Stop(), run_jobs, lambda *call: None)


def draws(seed, probing=False):
    crew, seen = new_crew(seed), []

    def training_step(crew):
        for _ in range(2):
            if probing:
                crew.probe([Job("score")])
            seen.extend(result["draw"] for result in crew.sample([Job("explore")] * 3))
        return {}

    return seen, [crew.iterate(training_step) for _ in range(2)][-1]


def test_no_two_jobs_or_neighbouring_seeds_share_a_stream():
    assert len(np.unique(draws(0)[0] + draws(1)[0])) == 24


def test_scoring_neither_counts_nor_shifts_what_is_sampled():
    seen, row = draws(0, probing=True)

    assert seen == draws(0)[0]
    assert (row["iteration"], row["episodes"], row["env_steps"]) == (2, 24, 120)


@pytest.mark.parametrize(
    ("stop", "share"),
    [(Stop(), 0), (Stop(episodes=40), 0.25), (Stop(episodes=40, env_steps=50), 1)],
)
def test_the_nearest_limit_decides(stop, share):
    assert Progress(episodes=10, env_steps=100).share_done(stop) == share
