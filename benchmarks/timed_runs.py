"""Train runs in a plain loop, and print their CPU seconds as JSON. Release 630e403 runs this too.

python timed_runs.py '{"algo": {…}, "env": {…}, "preset": "cpu", "seeds": [0], "iterations": 2}'
"""

import json
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem


def timed_run(job: dict[str, Any], seed: int) -> dict[str, Any]:
    """Return the seconds of each iteration and then of the final score, by kind of work."""
    run = PlainRun(resolve_problem(job["algo"], job["env"], preset=job["preset"], seed=seed))
    released, parts = hasattr(run, "crew"), Counter[str]()
    workers, scoring = (run.crew, "probe") if released else (run.workers, "evaluate")

    def counted(work: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started, result = time.process_time(), work(*arguments)
            kind = name or (arguments[1] if released else arguments[1].name)
            parts[kind] += time.process_time() - started
            return result

        return call

    workers._call = counted(workers._call)
    setattr(workers, scoring, counted(getattr(workers, scoring), "scoring"))
    stages: list[dict[str, float]] = []

    def stage(work: Callable[[], Any]) -> Any:
        parts.clear()
        started, result = time.process_time(), work()
        stages.append({**parts, "rest": time.process_time() - started - parts.total()})
        return result

    steps = []
    while not run.done and workers.progress.iteration != job.get("iterations"):
        steps.append(stage(run.step)["env_steps"])
    score = stage(lambda: run.method.final_score(workers))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"stages": stages, "env_steps": steps, "score": score, "peak_mb": peak_mb}


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    print(json.dumps([timed_run(asked, seed) for seed in asked["seeds"]]))
