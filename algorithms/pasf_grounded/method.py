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
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf_grounded.augmentation.corruptions import Corrupted
from blockrl.algorithms.pasf_grounded.collector import GroundedCollector
from blockrl.algorithms.pasf_grounded.control.parts import (
    ContactGoals,
    HandController,
    ObjectReward,
)
from blockrl.algorithms.pasf_grounded.offline import logs, robot, scoring
from blockrl.algorithms.pasf_grounded.perception.representation import (
    GroundedRepresentation as Grounded,
)
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings
from blockrl.envs.common.tally import updates_of
from blockrl.envs.goal.contract import GoalTaskSpec

GroundedWorkers = Workers[PASFGroundedSettings, GoalTaskSpec]

_LEAST_BACKGROUND, _LEAST_STILL = 0.02, 0.3
_LEAST_EXPLAINED = 0.45
_LEAST_CROSSING = 0.4
_LEAST_ROOM = 0.9
_HALVED = 6
"""Epochs after which the encoders get half as many updates."""
_TUNED = 0.1
"""The teacher's updates in an epoch, for each of the student's."""
_REFRESHED = 20
"""Stored frames that are encoded again, likewise."""
_PROBED = 12_000
"""Steps after the warm-up, over which the share of probing falls from 1 to `algo.probing`."""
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
    "its latents measure closeness in time instead. The policy then needs to see speeds: set "
    "env.frames=2. If the actions are speeds or steps, raise algo.hand_updates, or set "
    "algo.metric=sums."
)


def training_step(workers: GroundedWorkers) -> Metrics:
    """One epoch: get more episodes, tune the encoders, and train the actor."""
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
        by_law = workers.progress.notes["controller"] != "sac"
        return collect(workers, plan_round(settings, workers.task_spec, all_aligned=by_law))
    return {}


def _fit(workers: GroundedWorkers, epoch: int) -> Metrics:
    settings, learn, notes = workers.settings, workers.learn, workers.progress.notes
    updates, metrics = _encoder_updates(settings, epoch), Metrics()
    if _tunes_teacher(workers):
        tuning, terms = math.ceil(_TUNED * updates), [notes["metric"], "anchor"]
        metrics = learn(Grounded.fit_teacher, tuning, settings.tuning_lr, terms)
    metrics |= learn(Grounded.fit_student, updates)
    if notes["controller"] == "sac":
        learn(Grounded.refresh_oldest, _REFRESHED * updates)
    metrics |= _fit_actor(workers, (epoch + 1) * settings.epoch_steps)
    return metrics | learn(SkewedGoals.skew_spread)


def _tunes_teacher(workers: GroundedWorkers) -> bool:
    """Not once a pusher's play displaces the warm-up. It leans on the table, so sums are false."""
    if workers.progress.notes["metric"] == "eigenmap":  # A contrast would fold it again.
        return False
    if workers.progress.notes["controller"] != "pusher" or workers.settings.data:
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
    learn(Grounded.fit_student, settings.grounding_updates)
    if notes["objects"]:
        fitted = learn(HandController.fit_pusher)
        checks["room"] = learn(HandController.measure_room) if fitted else 0.0
    notes["controller"] = _choose_controller(workers, checks)
    if notes["controller"] != "proportional":
        learn(GoalTrainer.refresh, skewed=True)
        learn(Grounded.scale_steps)
    _fit_actor(workers, 0)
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
        if workers.task_spec.layout.frames == 1 and not workers.task_spec.layout.proprio:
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


def _choose_controller(workers: GroundedWorkers, checks: Metrics) -> str:
    settings, learn, task_spec = workers.settings, workers.learn, workers.task_spec
    if workers.progress.notes["objects"]:
        if checks["room"] >= _LEAST_ROOM and settings.hand_gain is not None:
            return "pusher"
        learn(HandController.drop_pusher)
        return "sac"
    if settings.hand_gain is None:
        return "sac"
    if workers.progress.notes["metric"] == "hand":
        fits = learn(HandController.make_proportional, settings.hand_gain)
        return "proportional" if fits else "sac"
    sees_speed = min(task_spec.layout.frames, task_spec.horizon, settings.aligned_length) > 1
    return "servo" if sees_speed and settings.metric == "auto" else "sac"


def _fit_actor(workers: GroundedWorkers, explored: int) -> Metrics:
    settings, learn = workers.settings, workers.learn
    match workers.progress.notes["controller"]:
        case "proportional":
            return {}
        case "servo":
            return learn(HandController.fit_servo, settings.sac_updates)
        case "pusher":
            learn(HandController.fit_contact)
            learn(HandController.fit_pusher)
            learn(HandController.probe, settings.probing)
            return {}
    if workers.progress.notes["objects"]:
        if explored < _PROBED:
            learn(HandController.fit_contact)
        share = max(1 - explored / _PROBED, settings.probing) if settings.probing else 0.0
        learn(HandController.probe, share)
    return learn(HandController.fit_sac, settings.sac_updates)


def _encoder_updates(settings: PASFGroundedSettings, epoch: int) -> int:
    return math.ceil(settings.encoder_updates / (1 + epoch / _HALVED))


def schedule(workers: GroundedWorkers, stop: Stop) -> Schedule:
    """Return the work that is left. SAC counts only once it has been chosen."""
    settings, learn = workers.settings, workers.learn
    epochs = logs.epochs_left(workers, stop) if settings.data else epochs_left(workers, stop)
    first, later = 0 in epochs, [_encoder_updates(settings, epoch) for epoch in epochs]
    by_sac = workers.progress.notes.get("controller") == "sac"
    return (logs.reading if settings.data else playing)(workers, epochs) | {
        updates_of("teacher"): Planned(
            first * settings.hand_updates + sum(math.ceil(_TUNED * count) for count in later),
            lambda count: learn(Grounded.fit_teacher, _TIMED * count, settings.lr, ["hand"]),
        ),
        updates_of("student"): Planned(
            first * settings.grounding_updates + sum(later),
            lambda count: learn(Grounded.fit_student, _TIMED * count),
        ),
        updates_of(POLICY): Planned(
            by_sac * len(epochs) * settings.sac_updates,
            lambda count: learn(HandController.fit_sac, count),
        ),
    }


PARTS = GoalParts(Grounded, Corrupted, ContactGoals, ObjectReward, HandController)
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
