"""The parts of a schedule that all goal methods share: how many epochs, and what they play."""

from blockrl.algorithms.core.cost import Planned, Schedule
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.goal.evaluation.diagnostics import progress_states
from blockrl.algorithms.goal.evaluation.scoring import domain_names
from blockrl.algorithms.goal.replay.plan import Round, buffer_layout, count_epochs, plan_round
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers, collect
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.envs.common.tally import STEPS


def epochs_left(workers: GoalWorkers, stop: Stop) -> range:
    """Return the epochs that have yet to end."""
    return range(
        workers.progress.iteration, count_epochs(workers.settings, workers.task_spec, stop)
    )


def playing(workers: GoalWorkers, epochs: range) -> Schedule:
    """Return the steps of these epochs, of their scores, and of the final score."""
    settings, task_spec = workers.settings, workers.task_spec
    layout, epoch = buffer_layout(settings, task_spec), plan_round(settings, task_spec)
    warmup = plan_round(settings, task_spec, warmup=True).steps * (0 in epochs)
    # To encode a state takes a reset, which draws two frames.
    brief = settings.progress_episodes * layout.horizon + 2 * progress_states(workers)
    final = settings.eval_episodes * layout.horizon + 2 * settings.ler_states
    scores = sum((done + 1) % settings.eval_every == 0 for done in epochs)
    scored = (scores * brief + final) * (len(domain_names(task_spec)) + 1)

    def play(count: int) -> None:
        episodes = count * layout.domains
        sample = Round(episodes, min(epoch.aligned, 1), episodes * layout.horizon)
        collect(workers, sample, random=not workers.progress.env_steps)

    return {STEPS: Planned(warmup + len(epochs) * epoch.steps + scored, play)}


def encoding(workers: GoalWorkers, frames: float, skewed: bool) -> Planned:
    """Return the work of new latents for so many frames."""
    return Planned(frames, lambda _: workers.learn(GoalTrainer.refresh, skewed))


def replay_steps(workers: GoalWorkers, epochs: int) -> int:
    """Return the steps in replay after so many epochs."""
    settings, task_spec = workers.settings, workers.task_spec
    layout, warmup = (
        buffer_layout(settings, task_spec),
        plan_round(settings, task_spec, warmup=True),
    )
    played = warmup.steps + epochs * plan_round(settings, task_spec).steps
    return min(played, layout.domains * layout.replay_steps)
