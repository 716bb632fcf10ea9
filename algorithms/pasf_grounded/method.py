"""Grounded PA-SF, epoch by epoch."""

import math

from blockrl.algorithms.core.cost import Planned, Schedule
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.updates.objective import POLICY
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.goal.evaluation import diagnostics
from blockrl.algorithms.goal.evaluation.cost import epochs_left, playing
from blockrl.algorithms.goal.method import GoalParts, goal_method
from blockrl.algorithms.goal.replay.hindsight import SkewedGoals
from blockrl.algorithms.goal.replay.plan import buffer_layout, learning_domains, plan_round
from blockrl.algorithms.goal.rollout.sampling import collect, warm_up
from blockrl.algorithms.goal.trainer import GoalTrainer, Reward
from blockrl.algorithms.pasf_grounded.augmentation.corruptions import Corrupted
from blockrl.algorithms.pasf_grounded.collector import GroundedCollector
from blockrl.algorithms.pasf_grounded.control.controller import GroundedController as Controller
from blockrl.algorithms.pasf_grounded.offline import logs, robot, scoring
from blockrl.algorithms.pasf_grounded.perception.representation import (
    GroundedRepresentation as Grounded,
)
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings
from blockrl.envs.common.tally import updates_of
from blockrl.envs.goal.contract import GoalTaskSpec

GroundedWorkers = Workers[PASFGroundedSettings, GoalTaskSpec]

_LEAST_BACKGROUND, _LEAST_STILL = 0.02, 0.3
_LEAST_EXPLAINED = 0.55
_LEAST_CROSSING = 0.4
_HALVED = 6
"""Epochs after which the encoders get half as many updates."""
_TUNED = 0.1
"""The teacher's updates in an epoch, for each of the student's."""
_REFRESHED = 20
"""Stored frames that are encoded again, likewise."""
_PICTURED = 12
_TIMED = 10
"""The fewest updates of a probe, beside which the labelling of every state is little."""

_NO_FOREGROUND = (
    "What moves looks nearly as different between the training domains as what it covers, so the "
    "robot cannot be told from its background. No background is replaced: the encoder learns from "
    "the training domains' own. Vary the background between domains, and keep the camera and the "
    "robot's paint."
)
_NO_BACKGROUND = (
    "The training domains show the same pixels, so there is no background to paste over, and the "
    "policy may fail in new ones. List two or more that differ under env.domains.train."
)
_NOT_STILL = (
    "There is one domain, and only {:.0%} of its picture stays still, so the robot can hardly be "
    "told from the scenery. The policy may fail in another room. Fix the camera in place."
)
_NO_SPEED = (
    "Sums of actions explain only {:.0%} of the motion that the encoder sees, as under torques, so "
    "its latents measure closeness in time instead. SAC then needs to see speeds: set "
    "env.frames=2. If the actions are speeds or steps, raise algo.hand_updates, or set "
    "algo.metric=sums."
)
_NO_PUSH = (
    "algo.controller is pusher, but no object has yet been seen to slide, so its actions mean "
    "nothing. Raise algo.warmup_steps, or leave the controller to the planner."
)


def training_step(workers: GroundedWorkers) -> Metrics:
    """One epoch: get more episodes, tune the encoders, and train the controller."""
    settings, epoch = workers.settings, workers.progress.iteration
    if workers.task_spec.one_robot and not settings.data:
        metrics = robot.iterate(
            workers, lambda own: ({} if own else ground(workers)) | _fit(workers, own)
        )
        return metrics if workers.failure else metrics | scoring.monitor(workers)
    metrics = Metrics()
    if epoch == 0:
        _gather(workers, first=True)
        metrics = ground(workers)
    return metrics | _gather(workers) | _fit(workers, epoch) | scoring.monitor(workers)


def _gather(workers: GroundedWorkers, *, first: bool = False) -> Metrics:
    settings = workers.settings
    if settings.data:
        logs.read(workers, settings.warmup_steps if first else settings.epoch_steps)
    elif first:
        warm_up(workers)
    else:
        # Only SAC learns from episodes that are not aligned.
        aligned = settings.controller != "sac"
        return collect(workers, plan_round(settings, workers.task_spec, all_aligned=aligned))
    return {}


def _fit(workers: GroundedWorkers, epoch: int) -> Metrics:
    settings, learn, notes = workers.settings, workers.learn, workers.progress.notes
    updates, metrics = _encoder_updates(settings, epoch), Metrics()
    if _tunes_teacher(workers):
        tuning, terms = math.ceil(_TUNED * updates), [notes["metric"], "anchor"]
        metrics = learn(Grounded.fit_teacher, tuning, settings.tuning_lr, terms)
    metrics |= learn(Grounded.fit_student, updates)
    if settings.controller == "sac":
        learn(Grounded.refresh_oldest, _REFRESHED * updates)
    return metrics | _fit_controller(workers) | learn(SkewedGoals.skew_spread)


def _tunes_teacher(workers: GroundedWorkers) -> bool:
    """Not once play with objects evicts the warm-up. A hand that presses makes sums false."""
    if workers.progress.notes["metric"] == "eigenmap":  # A contrast would fold it again.
        return False
    if not workers.progress.notes["objects"] or workers.settings.data:
        return True
    layout = buffer_layout(workers.settings, workers.task_spec)
    return workers.progress.env_steps <= layout.domains * layout.aligned_steps


def ground(workers: GroundedWorkers) -> Metrics:
    """Learn the latents and a first policy from the warm-up, as far as the assumptions hold."""
    settings, learn, notes = workers.settings, workers.learn, workers.progress.notes
    agreement, background = learn(Grounded.fit_matte)
    if len(learning_domains(settings, workers.task_spec)) == 1:
        workers.progress.warnings += [_NOT_STILL.format(background)] * (background < _LEAST_STILL)
    elif background < _LEAST_BACKGROUND:
        workers.progress.warnings.append(_NO_BACKGROUND if agreement == 1 else _NO_FOREGROUND)
    checks = {"agreement": agreement, **_fit_teacher(workers)}
    notes["objects"] = checks["objects"]
    learn(Grounded.fit_student, settings.grounding_updates, first=True)
    learn(GoalTrainer.refresh, skewed=True)
    learn(Grounded.scale_steps)
    _fit_controller(workers)
    if settings.diagnostics_every:
        workers.files["foreground.png"] = diagnostics.sheet(learn(Corrupted.picture, _PICTURED))
    return {f"grounding/{name}": value for name, value in checks.items()}


def _fit_teacher(workers: GroundedWorkers) -> Metrics:
    settings, learn, notes = workers.settings, workers.learn, workers.progress.notes
    checks: Metrics = {"objects": 0}
    if settings.metric != "time":
        learn(Grounded.fit_teacher, settings.hand_updates, settings.lr, ["hand"])
        checks["explained"] = explained = learn(Grounded.measure_sums)
        if settings.metric == "sums" or explained >= _LEAST_EXPLAINED:
            notes["metric"] = "hand"
            return checks | {"objects": learn(Grounded.use_sums)}
        layout = workers.task_spec.layout
        if settings.controller == "sac" and layout.frames == 1 and not layout.proprio:
            workers.progress.warnings.append(_NO_SPEED.format(explained))
    checks["crossing"] = learn(Grounded.measure_crossing)
    if checks["crossing"] >= _LEAST_CROSSING:
        notes["metric"], term = "eigenmap", "anchor"
        learn(Grounded.fit_spectral_embedding)
    else:
        notes["metric"] = term = "time"
    learn(Grounded.fit_teacher, settings.hand_updates, settings.lr, [term])
    learn(Grounded.use_time)
    return checks


def _fit_controller(workers: GroundedWorkers) -> Metrics:
    settings, learn, warnings = workers.settings, workers.learn, workers.progress.warnings
    learn(Controller.fit_contact)
    if settings.controller == "planner":
        return learn(Controller.fit_model, settings.model_updates)
    if settings.controller == "sac":
        return learn(Controller.fit_sac, settings.sac_updates)
    idle = [] if learn(Controller.can_push) else [_NO_PUSH]
    warnings[:] = [warning for warning in warnings if warning != _NO_PUSH] + idle
    return {}


def _encoder_updates(settings: PASFGroundedSettings, epoch: int) -> int:
    return math.ceil(settings.encoder_updates / (1 + epoch / _HALVED))


def schedule(workers: GroundedWorkers, stop: Stop) -> Schedule:
    """Return the work that is left."""
    settings, learn = workers.settings, workers.learn
    epochs = logs.epochs_left(workers, stop) if settings.data else epochs_left(workers, stop)
    first, later = 0 in epochs, [_encoder_updates(settings, epoch) for epoch in epochs]
    fit, updates = {
        "planner": (Controller.fit_model, (len(epochs) + 3 * first) * settings.model_updates),
        "sac": (Controller.fit_sac, (len(epochs) + first) * settings.sac_updates),
        "pusher": (Controller.fit_sac, 0),
    }[settings.controller]
    return (logs.reading if settings.data else playing)(workers, epochs) | {
        updates_of("teacher"): Planned(
            first * settings.hand_updates + sum(math.ceil(_TUNED * count) for count in later),
            lambda count: learn(Grounded.fit_teacher, _TIMED * count, settings.lr, ["hand"]),
        ),
        updates_of("student"): Planned(
            first * settings.grounding_updates + sum(later),
            lambda count: learn(Grounded.fit_student, _TIMED * count),
        ),
        updates_of(POLICY): Planned(updates, lambda count: learn(fit, count)),
    }


PARTS = GoalParts(Grounded, Corrupted, SkewedGoals, Reward, Controller)
METHOD = goal_method(
    PASFGroundedSettings,
    training_step,
    PARTS,
    collector=GroundedCollector,
    evaluate=scoring.evaluate,
    final_score=scoring.final_score,
    schedule=schedule,
    score_columns=scoring.score_columns,
)
