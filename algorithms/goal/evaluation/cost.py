"""What a run will take, from a few seconds of its work on throwaway workers."""

import math
from collections.abc import Callable

from blockrl.algorithms.core.cost import Cost, Work, seconds_of, total_work
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.goal.evaluation.diagnostics import progress_states
from blockrl.algorithms.goal.evaluation.scoring import domain_names
from blockrl.algorithms.goal.replay.plan import Round, buffer_layout, plan_round
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers, collect
from blockrl.algorithms.goal.trainer import GoalTrainer

_TIMED_UPDATES = 5
_TIMED_EPISODES = 4


class CostModel:
    """Counts a run's epochs and frames, and times its sampling. That also fills the buffers."""

    def __init__(self, workers: GoalWorkers, stop: Stop) -> None:
        self._workers = workers
        self._layout = layout = buffer_layout(workers.settings, workers.task_spec)
        self._warmup = plan_round(workers.settings, workers.task_spec, warmup=True)
        self._epoch = plan_round(workers.settings, workers.task_spec)
        self.epochs = self._count_epochs(stop)

        episodes = _TIMED_EPISODES * layout.domains
        sample = Round(episodes, min(self._epoch.aligned, 1), episodes * layout.horizon)
        collect(workers, sample, random=True)  # Untimed: it makes the environments.
        before = workers.progress.env_steps
        self._step = seconds_of(lambda: collect(workers, sample)) / (
            workers.progress.env_steps - before
        )
        self.frames_now = min(workers.progress.env_steps, layout.domains * layout.replay_steps)

    def frames_after(self, epochs: int) -> int:
        """Return the steps in replay after so many epochs."""
        capacity = self._layout.domains * self._layout.replay_steps
        return min(self._warmup.steps + epochs * self._epoch.steps, capacity)

    def each(self, fit: Callable[..., object], *args: object, count: int = _TIMED_UPDATES) -> float:
        """Return the seconds of one of `fit`'s updates on the learner, in a round of `count`."""
        self._workers.learn(fit, 1, *args)
        return seconds_of(lambda: self._workers.learn(fit, count, *args)) / count

    def refresh(self, skewed: bool) -> float:
        """Return the seconds that new latents take, a frame."""
        return (
            seconds_of(lambda: self._workers.learn(GoalTrainer.refresh, skewed)) / self.frames_now
        )

    def cost(self, learning: float) -> Cost:
        """Return the run's cost, given the seconds that its updates will take."""
        workers, layout = self._workers, self._layout
        settings, horizon = workers.settings, layout.horizon
        progress = settings.progress_episodes * horizon + 2 * progress_states(workers)
        final = settings.eval_episodes * horizon + 2 * settings.ler_states
        scored = (self.epochs // settings.eval_every * progress + final) * (
            len(domain_names(workers.task_spec)) + 1
        )
        steps = self._warmup.steps + self.epochs * self._epoch.steps

        explored = self._warmup.explored + self.epochs * self._epoch.explored
        sequences = self._warmup.aligned + self.epochs * self._epoch.aligned
        explored = min(explored, layout.domains * math.ceil(layout.replay_steps / horizon))
        sequences = min(sequences, math.ceil(layout.aligned_steps / layout.aligned_length))
        frames = explored * (horizon + 2) + sequences * layout.domains * (layout.aligned_length + 2)
        held = frames * math.prod(workers.task_spec.layout.frame_shape)
        weights = workers.learn(GoalTrainer.bytes_beside_frames)
        return Cost(learning + (steps + scored) * self._step, held, held + weights)

    def _count_epochs(self, stop: Stop) -> int:
        def work(plan: Round, iterations: int) -> Work:
            episodes = plan.explored + plan.aligned * self._layout.domains
            return Work(episodes, plan.steps, iterations=iterations)

        return max(total_work([work(self._warmup, 0)], stop, work(self._epoch, 1)).iterations, 1)
