"""Rollouts in a goal task: exploring, aligned, and for scoring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from blockrl.algorithms.core.collector import Collector
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.plan import learning_domains
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.goal.settings import GoalSettings
from blockrl.envs.goal.contract import Frames, GoalEpisodes, GoalTask

LOCKSTEP = 32
"""The most episodes that run at once: each may be a whole simulator."""

Actions = NDArray[np.float32]
Behaviour = Callable[[int, Frames], Actions]
"""The actions at a step, given the frames."""


@dataclass(frozen=True)
class Rollout:
    """Episodes of one domain. The first axis is the episode, and the second the step."""

    frames: Frames
    actions: Actions
    truths: NDArray[np.float64]
    """The true state after each step, or the distance where the environment gives no state."""
    distances: NDArray[np.float64]


class GoalCollector(Collector[GoalSettings, GoalTask]):
    """What a job has for the learner is under `batches`, and holds no true value."""

    def explore(
        self,
        policy: GoalPolicy,
        rng: np.random.Generator,
        *,
        domain: int,
        count: int,
        goals: Frames | None,
        random: bool,
    ) -> Arrays:
        """Play in one learning domain, towards `goals` or else the task's own."""
        episodes = self._start(domain, draw_seeds(rng, count))
        goals = self._own_goals(episodes, random) if goals is None else goals
        steps = self.task.facts.horizon
        rollout = _play(episodes, self._behaviour(policy, rng, goals, random, count), steps)
        batch = self._batch(rollout, domain, goals, aligned=False)
        return {"batches": [batch], "episodes": count, "env_steps": count * steps}

    def aligned(
        self,
        policy: GoalPolicy,
        rng: np.random.Generator,
        *,
        domain: int,
        count: int,
        goals: Frames | None,
        random: bool,
        steps: int,
    ) -> Arrays:
        """Play in one learning domain, then replay the actions from the same starts in the rest."""
        seeds = draw_seeds(rng, count)
        behaviour = self._behaviour(policy, rng, goals, random, count)
        lead = _play(self._start(domain, seeds), behaviour, steps)
        batches, drift = [self._batch(lead, domain, goals, aligned=True)], 0.0
        for other in range(len(learning_domains(self.settings, self.task.facts))):
            if other != domain:
                copy = _play(self._start(other, seeds), lambda t, _: lead.actions[:, t], steps)
                batches.append(self._batch(copy, other, None, aligned=True))
                drift = max(drift, float(np.abs(copy.truths - lead.truths).max()))
        played = count * len(batches)
        return {"batches": batches, "drift": drift, "episodes": played, "env_steps": played * steps}

    def evaluate(
        self, policy: GoalPolicy, _: object, *, domain: str, seeds: list[int], film: bool = False
    ) -> Arrays:
        """Return the policy's final distances, and with `film` its first episode and goal."""
        episodes = self.task.start(domain, seeds)
        goals = episodes.goals
        rollout = _play(episodes, _towards(policy, goals), self.task.facts.horizon, int(film))
        pictures = {"film": rollout.frames[0], "goal": np.array(goals[0])} if film else {}
        return {"distances": rollout.distances[:, -1], **pictures}

    def do_nothing(self, policy: GoalPolicy, _: object, *, domain: str, seeds: list[int]) -> Arrays:
        """Return the final distances under the action that is nearest to zero."""
        facts = self.task.facts
        low, high = np.array(facts.action_low), np.array(facts.action_high)
        span = np.where(high > low, high - low, 1.0)
        still = 2 * (np.clip(0.0, low, high) - low) / span - 1
        actions = np.tile(still.astype(np.float32), (len(seeds), 1))
        rollout = _play(self.task.start(domain, seeds), lambda *_: actions, facts.horizon, 0)
        return {"distances": rollout.distances[:, -1]}

    def embed(self, policy: GoalPolicy, _: object, *, domain: str, seeds: list[int]) -> Arrays:
        """Return the latents of these seeds' goals, which are the same states in every domain."""
        goals = [np.array(self.task.start(domain, part).goals) for part in in_lockstep(seeds)]
        return {"latents": torch.cat([policy.encode(part) for part in goals]).numpy()}

    def _start(self, domain: int, seeds: Sequence[int]) -> GoalEpisodes:
        return self.task.start(learning_domains(self.settings, self.task.facts)[domain], seeds)

    def _own_goals(self, episodes: GoalEpisodes, random: bool) -> Frames | None:
        return None if random else episodes.goals

    def _behaviour(
        self,
        policy: GoalPolicy,
        rng: np.random.Generator,
        goals: Frames | None,
        random: bool,
        count: int,
    ) -> Behaviour:
        facts, hold = self.task.facts, self.settings.warmup_hold
        shape = (facts.horizon, count, len(facts.action_low))
        if random or goals is None:
            drawn = rng.uniform(-1, 1, shape).astype(np.float32)
            return lambda step, _: drawn[step // hold]
        return _towards(policy, goals, rng.standard_normal(shape, dtype=np.float32))

    def _batch(self, rollout: Rollout, domain: int, goals: Frames | None, aligned: bool) -> Arrays:
        return {
            "domain": domain,
            "aligned": aligned,
            "frames": rollout.frames,
            "actions": rollout.actions,
            # An episode that was not steered towards a goal takes its last frame for one.
            "goals": np.array(rollout.frames[:, -1] if goals is None else goals),
        }


def draw_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Return reset seeds. Fewer from the same stream are the first of more."""
    seeds: list[int] = rng.integers(2**31, size=count).tolist()
    return seeds


def in_lockstep(seeds: list[int]) -> list[list[int]]:
    """Cut seeds into groups that may run at once."""
    return [seeds[at : at + LOCKSTEP] for at in range(0, len(seeds), LOCKSTEP)]


def _towards(policy: GoalPolicy, goals: Frames, noise: Actions | None = None) -> Behaviour:
    targets = policy.encode(goals)

    def behave(step: int, frames: Frames) -> Actions:
        states = policy.actor.states(policy.encode(frames), targets)
        if noise is None:
            return np.asarray(policy.actor(states))
        return policy.actor.sample(states, torch.from_numpy(noise[step]))[0].numpy()

    return behave


def _play(
    episodes: GoalEpisodes, behaviour: Behaviour, steps: int, kept: int | None = None
) -> Rollout:
    """Play so many steps, and keep the frames of the first `kept` episodes, or of all."""
    frames = episodes.frames
    film = np.empty((len(frames[:kept]), steps + 1, *frames.shape[1:]), dtype=np.uint8)
    film[:, 0] = frames[:kept]
    actions, truths, distances = [], [], []
    for step in range(steps):
        actions.append(behaviour(step, frames))
        frames = episodes.step(actions[-1])
        film[:, step + 1] = frames[:kept]
        truth = episodes.truth()
        distances.append(np.array(truth.distance))
        truths.append(distances[-1] if truth.state is None else np.array(truth.state))
    return Rollout(film, np.stack(actions, 1), np.stack(truths, 1), np.stack(distances, 1))
