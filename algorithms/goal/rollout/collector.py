"""Rollouts in a goal task: exploring, aligned, and for scoring."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from blockrl.algorithms.core.collector import Collector, Episode, Manner
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.goal.replay.plan import learning_domains
from blockrl.algorithms.goal.rollout.behaviours import at_random, towards
from blockrl.algorithms.goal.settings.shared import GoalSettings
from blockrl.envs.goal.contract import Frames, GoalTask, GoalTaskSpec
from blockrl.envs.goal.rollouts import Behaviour, Rollout, in_turns, play, replaying
from blockrl.envs.goal.scaling import scale_actions

LOCKSTEP = 32
"""The most episodes in a request. The task plays as many of them at once as it has room for."""


class GoalCollector(Collector[GoalSettings, GoalTask]):
    """What a request has for the learner is under `batches`, and holds no true value."""

    def explore(
        self,
        policy: GoalPolicy,
        rng: np.random.Generator,
        domain: int,
        count: int,
        goals: Frames | None,
        random: bool,
    ) -> Arrays:
        """Play in one learning domain, towards `goals` or else the task's own."""
        seeds, steps = draw_seeds(rng, count), self.task.task_spec.horizon
        behaviour = self._behaviour(policy, rng, goals, random, count)
        rollout = self._play(domain, seeds, behaviour, steps)
        goals = rollout.goals if goals is None and not random else goals
        batch = self._batch(rollout, domain, goals, aligned=False)
        return {"batches": [batch], "episodes": count, "env_steps": int(rollout.lengths.sum())}

    def aligned(
        self,
        policy: GoalPolicy,
        rng: np.random.Generator,
        domain: int,
        count: int,
        goals: Frames | None,
        random: bool,
        steps: int,
    ) -> Arrays:
        """Play in one learning domain, then replay the actions from the same starts in the rest."""
        seeds = draw_seeds(rng, count)
        behaviour = self._behaviour(policy, rng, goals, random or goals is None, count)
        lead = self._play(domain, seeds, behaviour, steps)
        batches, drift = [self._batch(lead, domain, goals, aligned=True)], 0.0
        longest = lead.actions.shape[1]
        for other in range(len(learning_domains(self.settings, self.task.task_spec))):
            if other != domain:
                copy = self._play(other, seeds, replaying(lead.actions), longest)
                batches.append(self._batch(copy, other, None, aligned=True))
                drift = max(drift, float(np.abs(copy.padded(longest).truths - lead.truths).max()))
        # Copies must match step for step, so a sequence ends where the first of them does.
        lengths = np.array([batch["lengths"] for batch in batches])
        return {
            "batches": [batch | {"lengths": lengths.min(axis=0)} for batch in batches],
            "drift": drift,
            "episodes": lengths.size,
            "env_steps": int(lengths.sum()),
        }

    def sample(
        self, policy: GoalPolicy, rng: np.random.Generator, count: int, manner: Manner
    ) -> Arrays:
        """Play for the task's own goals, each episode in any learning domain."""
        task_spec = self.task.task_spec
        domains = rng.integers(len(learning_domains(self.settings, task_spec)), size=count)
        for domain, size in enumerate(np.bincount(domains).tolist()):
            for seeds in chunk_seeds(draw_seeds(rng, size)):
                behaviour = towards(policy, len(seeds))
                if manner != "greedy":
                    behaviour = self._behaviour(policy, rng, None, manner == "random", len(seeds))
                self._play(domain, seeds, behaviour, task_spec.horizon)
        return {}

    def evaluate(
        self, policy: GoalPolicy, _: object, *, domain: str, seeds: list[int], film: bool = False
    ) -> Arrays:
        """Return the policy's final distances, and with `film` its first episode and goal."""
        behaviour = towards(policy, len(seeds))
        rollout = play(self.task, domain, seeds, behaviour, self.task.task_spec.horizon, int(film))
        pictures = {"film": rollout.frames[0], "goal": np.array(rollout.goals[0])} if film else {}
        return {**rollout.outcome(), **pictures}

    def do_nothing(self, policy: GoalPolicy, _: object, *, domain: str, seeds: list[int]) -> Arrays:
        """Return the final distances under the action that is nearest to zero."""
        task_spec = self.task.task_spec
        actions = np.tile(task_spec.still(), (len(seeds), task_spec.horizon, 1))
        return play(self.task, domain, seeds, replaying(actions), task_spec.horizon, 0).outcome()

    def play_at_random(
        self, policy: GoalPolicy, rng: np.random.Generator, *, domain: str, seeds: list[int]
    ) -> Arrays:
        """Return the final distances under uniform actions, drawn anew at each step."""
        task_spec = self.task.task_spec
        shape = (len(seeds), task_spec.horizon, len(task_spec.action_low))
        actions = rng.uniform(-1, 1, shape).astype(np.float32)
        return play(self.task, domain, seeds, replaying(actions), task_spec.horizon, 0).outcome()

    def embed(self, policy: GoalPolicy, _: object, *, domain: str, seeds: list[int]) -> Arrays:
        """Return the latents of these seeds' goals, which are the same states in every domain."""
        latents = []
        for part in chunk_seeds(seeds):
            goals = [episodes.goals for _, episodes in in_turns(self.task, domain, part)]
            latents.append(policy.encode(np.concatenate(goals)))
        return {"latents": torch.cat(latents).numpy()}

    def _play(self, domain: int, seeds: Sequence[int], behaviour: Behaviour, steps: int) -> Rollout:
        name = learning_domains(self.settings, self.task.task_spec)[domain]
        rollout = play(self.task, name, seeds, behaviour, steps)
        if self.played is not None:
            self.played += episodes_in(rollout, self.task.task_spec)
        return rollout

    def _behaviour(
        self,
        policy: GoalPolicy,
        rng: np.random.Generator,
        goals: Frames | None,
        random: bool,
        count: int,
    ) -> Behaviour:
        task_spec = self.task.task_spec
        if random:
            hold, tether = self.settings.warmup_hold, self.settings.warmup_tether
            return at_random(rng, task_spec, count, hold, tether)
        shape = (task_spec.horizon, count, len(task_spec.action_low))
        noise = rng.standard_normal(shape, dtype=np.float32)
        return towards(policy, count, goals, noise, policy.exploration(rng, *shape[:2]))

    def _batch(self, rollout: Rollout, domain: int, goals: Frames | None, aligned: bool) -> Arrays:
        return {
            "domain": domain,
            "aligned": aligned,
            "frames": rollout.frames,
            "proprio": rollout.proprio,
            "actions": rollout.actions,
            "lengths": rollout.lengths,
            # An episode that was not steered towards a goal takes its last frame for one.
            "goals": np.array(rollout.frames[:, -1] if goals is None else goals),
        }


class PrivilegedCollector(GoalCollector):
    """Always plays for the task's own goal, and hands the learner the true distance to it."""

    def _batch(self, rollout: Rollout, domain: int, goals: Frames | None, aligned: bool) -> Arrays:
        batch = super()._batch(rollout, domain, rollout.goals, aligned)
        return {**batch, "distances": rollout.distances}


def episodes_in(rollout: Rollout, task_spec: GoalTaskSpec) -> Iterator[Episode]:
    """Yield its episodes, with images at `env.size`. A reward is minus the true distance."""
    for row, steps in enumerate(rollout.lengths):
        seen = zip(rollout.frames[row, : steps + 1], rollout.proprio[row], strict=False)
        bounds = task_spec.action_low, task_spec.action_high
        actions = scale_actions(rollout.actions[row, :steps], *bounds)
        yield Episode(
            [task_spec.layout.observation(*each, rollout.goals[row]) for each in seen],
            list(task_spec.layout.own_actions(actions, rollout.proprio[row, :steps])),
            (-rollout.distances[row, :steps]).tolist(),
            bool(rollout.terminated[row]),
        )


def draw_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Return reset seeds. Fewer from the same stream are the first of more."""
    seeds: list[int] = rng.integers(2**31, size=count).tolist()
    return seeds


def chunk_seeds(seeds: list[int]) -> list[list[int]]:
    """Cut seeds into groups that may run at once."""
    return [seeds[at : at + LOCKSTEP] for at in range(0, len(seeds), LOCKSTEP)]
