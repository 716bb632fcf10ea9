"""Play a few episodes, and say whether a target is what its simulator claims."""

import hashlib
import math
import reprlib
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import SEEDING, Finding
from blockrl.envs.discrete.contract import DiscreteTask, DiscreteTaskSpec, Indices, Simulator
from blockrl.envs.discrete.observations import Preprocessor
from blockrl.envs.discrete.planning import robust_policy
from blockrl.envs.discrete.shrinking import Frames
from blockrl.envs.discrete.tabular import TabularTask

_EPISODES = 16
_MOST_STEPS = 200
# Tables are often written with a few digits.
_REWARD_TOLERANCE = 1e-3
_READ = "Of a Dict, a policy sees the first image, or else all numbers."


@dataclass
class _Episode:
    """What one episode showed. Observations are kept as digests, since they may be large."""

    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    observations: list[bytes] = field(default_factory=list)
    terminated: bool = False
    shrinks: bool = field(default=False, compare=False)
    """Its last reward may be less than the table's, for having come late."""


def audit(
    task: DiscreteTask, eta: float | str | None = None, image_size: int = 56, plans: bool = True
) -> list[Finding]:
    """Return what was checked and found. An exception of the environment's own passes through.

    Args:
        task: The target.
        eta: The method's `algo.eta`, to hold against the slips that the episodes show, or `auto`.
        image_size: The method's `algo.image_size`.
        plans: The method reads the table. If not, its faults are only warnings.
    """
    eta = None if isinstance(eta, str) else eta
    try:
        task_spec = task.task_spec
        episodes, frames = play(task, eta)
        repeats, _ = play(task, eta, 2)
    except InputError as error:
        text, _, remedy = str(error).partition(". ")
        return [Finding("error", f"{text}.", remedy)]
    simulator = task_spec.simulator
    if simulator.is_blank:
        table = [Finding("ok", "There is no simulator: the score is the environment's own return.")]
    else:
        table = [_table(simulator), _agreement(simulator, episodes, eta)]
    if flaw := simulator.flaw:
        remedy = "Remove that, give env.simulator a table of what matters, or use ppo."
        harmless = "Only `success` and the default horizon rely on it."
        table = [Finding("error", f"{flaw}.", remedy if plans else harmless, hinders=plans)]
    dropped = task_spec.observation.dropped
    return [
        *(f if plans or f.level != "error" else replace(f, level="warning") for f in table),
        _observations(task_spec, image_size, episodes, frames),
        *(Finding("warning", f"The observation's {key!r} is dropped.", _READ) for key in dropped),
        _repeatability(episodes[:2], repeats),
        *_look_alikes(task),
    ]


def play(
    task: DiscreteTask, eta: float | None, count: int = _EPISODES
) -> tuple[list[_Episode], Frames]:
    """Return a few episodes, and a sample of their frames if the observations are images."""
    plan = robust_policy(task.task_spec.simulator, eta or 0.0)
    frames = Frames(task.task_spec.observation)
    return [_play(task, frames, plan, seed) for seed in range(count)], frames


def _play(task: DiscreteTask, frames: Frames, plan: Indices, seed: int) -> _Episode:
    """Play at random on odd seeds. On even ones replay the plan, which meets the rare rewards."""
    simulator, rng, episode = task.task_spec.simulator, np.random.default_rng(seed), _Episode()
    running = task.start(1, rng, frames.whole)
    state = simulator.starts[seed // 2 % len(simulator.starts)]

    def look() -> None:
        episode.observations.append(hashlib.blake2b(running.observations.tobytes()).digest())
        if task.task_spec.observation.kind == "image":
            frames.add(running.observations[0])

    look()
    for step in range(min(simulator.horizon, _MOST_STEPS)):
        at_random = seed % 2 or simulator.ended[state] or simulator.is_blank
        action = int(rng.integers(simulator.actions) if at_random else plan[step, state])
        state = simulator.successors[step, state, action]
        outcome = running.step(np.array([action]))
        look()
        episode.actions.append(action)
        episode.rewards.append(float(outcome.rewards[0]))
        episode.terminated = bool(outcome.terminated[0])
        if episode.terminated or outcome.truncated[0]:
            break
    return episode


def _table(simulator: Simulator) -> Finding:
    ends = [label for label, ended in zip(simulator.labels, simulator.ended, strict=True) if ended]
    ending = f" Episodes end in {reprlib.repr(ends)}, which have no rows." if ends else ""
    if not simulator.rewards[simulator.reachable()[:-1]].any():
        text = f"No reward can be reached in {simulator.horizon} steps, so all policies tie."
        remedy = "Check the spelling of next_state, and env.start, or raise env.horizon."
        return Finding("error", text + ending, remedy)
    return Finding(
        "ok",
        f"The simulator is complete and deterministic: {simulator.states:,} states, each with the "
        f"environment's {simulator.actions} actions.{ending}",
    )


def _observations(
    task_spec: DiscreteTaskSpec, image_size: int, episodes: list[_Episode], frames: Frames
) -> Finding:
    preprocessor = Preprocessor(task_spec.observation, image_size)
    distinct = {seen for episode in episodes for seen in episode.observations}
    if len(distinct) == 1 and task_spec.simulator.states > 1:
        return Finding(
            "error",
            f"The observation never changed in {len(episodes)} episodes.",
            "Return a new observation from step(), one that shows the state.",
        )
    if merged := frames.merged(image_size):
        return Finding(
            "warning",
            f"Shrinking to {preprocessor.shape} makes {merged} of {len(frames)} distinct images "
            "look like another.",
            "Raise algo.image_size, or crop the images to the part that shows the state.",
        )
    spec = task_spec.observation
    return Finding(
        "ok",
        f"The spaces fit: {spec.kind} observations {spec.shape} are kept as {preprocessor.shape}.",
    )


def _repeatability(episodes: list[_Episode], repeats: list[_Episode]) -> Finding:
    if episodes == repeats:
        return Finding("ok", "A seed repeats its episode exactly.")
    return Finding(
        "warning",
        "One seed and one action sequence gave two different episodes, so runs will not repeat "
        "or resume exactly.",
        SEEDING,
        hinders=False,
    )


def _agreement(simulator: Simulator, episodes: list[_Episode], eta: float | None) -> Finding:
    _mark_shrinking(episodes)
    slips = steps = 0
    for episode in episodes:
        fewest, explained = _fewest_slips(simulator, episode, with_rewards=True)
        if explained < len(episode.actions):
            return _disagreement(simulator, episode, explained)
        slips, steps = slips + fewest, steps + explained
    bound = 0.5 if eta is None else eta
    text = f"Rewards and terminations of {len(episodes)} episodes agree with the simulator"
    if slips > steps * bound + 3 * math.sqrt(steps * bound * (1 - bound)):
        return Finding(
            "warning",
            f"{text} only if {slips} of {steps} actions were replaced: too many for η={bound}.",
            "Check that the table numbers the actions as the environment does, or raise algo.eta.",
        )
    return Finding("ok", f"{text}; at least {slips} of {steps} actions were replaced.")


def _mark_shrinking(episodes: list[_Episode]) -> None:
    """Allow for a last reward that shrinks with time, if every later one is smaller."""
    paid = [episode for episode in episodes if episode.terminated and episode.rewards[-1] > 0]
    endings = sorted({(len(episode.rewards), episode.rewards[-1]) for episode in paid})
    shrinks = all(a[0] < b[0] and a[1] > b[1] for a, b in pairwise(endings))
    for episode in paid:
        episode.shrinks = shrinks


def _disagreement(simulator: Simulator, episode: _Episode, step: int) -> Finding:
    _, lasted = _fewest_slips(simulator, episode, with_rewards=False)
    ends_wrongly = lasted < len(episode.actions)
    step = lasted if ends_wrongly else step
    ended = episode.terminated and step + 1 == len(episode.actions)
    return Finding(
        "error" if ends_wrongly else "warning",
        f"After the actions {reprlib.repr(episode.actions[: step + 1])}, step {step + 1} paid "
        f"{episode.rewards[step]:g} and {'ended' if ended else 'did not end'} the episode. No "
        "path through the simulator does that, whichever actions were replaced.",
        "Check env.start and the table's rewards, and give no rows to the states, and only "
        "those, in which the environment terminates.",
    )


def _fewest_slips(simulator: Simulator, episode: _Episode, with_rewards: bool) -> tuple[int, int]:
    """Return the fewest replaced actions that explain an episode, and how many steps they do."""
    slips = np.full(simulator.states, np.inf)
    slips[list(simulator.starts)] = 0
    settled = simulator.settled()
    for step, (action, reward) in enumerate(zip(episode.actions, episode.rewards, strict=True)):
        successors = simulator.successors[step]
        if step + 1 == simulator.horizon:
            fits = np.ones(successors.shape, dtype=bool)
        elif episode.terminated and step + 1 == len(episode.actions):
            # Rows that loop for no reward say the same as no rows.
            idle = settled[step + 1] & ~simulator.rewards[step + 1 :].any(axis=(0, 2))
            fits = idle[successors]
        else:
            fits = ~simulator.ended[successors]
        if with_rewards:
            tolerance = _REWARD_TOLERANCE * max(1, abs(reward))
            paid = np.abs(simulator.rewards[step] - reward) <= tolerance
            if episode.shrinks and step + 1 == len(episode.actions):
                paid |= simulator.rewards[step] > reward
            fits &= paid
        costs = slips[:, None] + (np.arange(simulator.actions) != action)
        slips = np.full(simulator.states, np.inf)
        np.minimum.at(slips, successors[fits], costs[fits])
        if np.isinf(slips.min()):
            return 0, step
    return int(slips.min()), len(episode.actions)


def _look_alikes(task: DiscreteTask) -> list[Finding]:
    count = int(task.look_alike_states().sum()) if isinstance(task, TabularTask) else 0
    if not count:
        return []
    text = f"{count} states have two successors that look alike; a decoder may get lost there."
    return [Finding("warning", text, "None is on the safe route. At env.height=7 there are none.")]
