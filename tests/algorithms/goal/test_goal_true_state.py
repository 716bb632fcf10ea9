"""Given the true state, SAC with hindsight goals solves each task: so the tasks can be learned."""

import gymnasium
import numpy as np
import pytest
import torch

from blockrl.algorithms.goal.control.sac import SAC, euclidean
from blockrl.algorithms.goal.networks.actor_critic import Actor
from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer, Layout
from blockrl.algorithms.goal.replay.hindsight import relabel
from blockrl.algorithms.goal.settings.shared import GoalSettings

LOCKSTEP = 25
RANDOM_ROUNDS = 8
UPDATES_A_ROUND = 500
# The rounds of 25 episodes, and the units in which SAC sees each part of the state.
TASKS = {
    "Reach": (3, [0.1, 0.1, 0.1]),
    "Door": (4, [0.05, 0.05, 0.05, 0.25]),
    "Push": (10, [0.05, 0.05, 0.05, 0.05]),
    "Pickup": (5, [0.03, 0.03, 0.02, 0.03, 0.03]),
}


class StateLearner:
    """The product's buffer, relabelling and SAC, with states where latents would be."""

    def __init__(self, task, seed):
        self.rounds, units = TASKS[task]
        self.units = np.float32(units)
        name = f"blockrl/Sawyer{task}-v0"
        self.envs = [gymnasium.make(name, pixels=False).unwrapped for _ in range(LOCKSTEP)]
        self.horizon, (self.axes,) = self.envs[0].horizon, self.envs[0].action_space.shape
        start, _ = self.envs[0].reset(seed=0)
        self.origin = start["observation"]
        # The score looks at the state's last entries alone.
        self.unscored = len(units) - len(start["desired_goal"])
        self.rng = np.random.default_rng(seed)
        self.noise = torch.manual_seed(seed)

        settings = GoalSettings(
            name="sac",
            hidden=(128, 128),
            gamma=0.95,
            tau=0.02,
            initial_temperature=0.05,
        )
        actor = Actor(len(units), settings.hidden, self.axes, relative_goal=True)
        self.sac = SAC(actor, self.axes, settings)
        weights = [weight for weight in self.sac.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.Adam(weights, 2e-3, fused=True)
        steps = (RANDOM_ROUNDS + self.rounds) * LOCKSTEP * self.horizon
        layout = Layout(domains=1, horizon=self.horizon, replay_steps=steps)
        self.buffer = EpisodeBuffer(layout, self.axes, torch.device("cpu"), frame_shape=(0,))
        self.states = torch.zeros(self.buffer.slots, len(units))
        self.achieved = torch.zeros_like(self.states)

    def train(self):
        for _ in range(RANDOM_ROUNDS):
            self.collect(self.wander())
        for _ in range(self.rounds):
            self.round()

    def round(self):
        for _ in range(UPDATES_A_ROUND):
            terms = self.update()
        self.collect(self.explore)
        return terms

    def update(self):
        buffer, noise = self.buffer, self.noise
        slots, others = (buffer.draw_steps(buffer.deal(256), noise) for _ in range(2))
        fresh = self.achieved[buffer.last[others] + 1]
        goals = relabel(buffer, self.achieved, slots, fresh, (0.5, 0.3), noise)
        before, after = self.states[slots], self.states[slots + 1]
        rewards = -euclidean(self.achieved[slots + 1] - goals)
        batch = {"latents": before, "actions": buffer.actions[slots], "rewards": rewards}
        batch |= {"next_latents": after, "goals": goals}
        loss, terms = self.sac.loss(batch, self.sac(batch, noise))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.sac.update_target()
        return terms

    def wander(self):
        drawn = torch.rand(self.horizon, LOCKSTEP, self.axes) * 2 - 1
        return lambda step, _: drawn[step // 3]

    def explore(self, step, states):
        return self.sac.actor.sample(states, torch.randn(LOCKSTEP, self.axes))[0]

    def collect(self, behaviour):
        states, actions, _ = self.play(behaviour, self.rng.integers(2**31, size=LOCKSTEP).tolist())
        nothing = np.zeros((LOCKSTEP, self.horizon + 1, 0), np.uint8)
        slots = self.buffer.add(0, {"frames": nothing, "goals": nothing[:, 0], "actions": actions})
        self.buffer.index()
        self.states[slots] = self.achieved[slots] = states
        self.achieved[:, : self.unscored] = 0

    def score(self, behaviour, episodes=100):
        starts = range(0, episodes, LOCKSTEP)
        return np.mean([self.play(behaviour, range(at, at + LOCKSTEP))[2] for at in starts])

    @torch.no_grad()
    def play(self, behaviour, seeds):
        """Return each episode's states with its goal last, its actions and its final distance."""
        infos = [env.reset(seed=seed)[1] for env, seed in zip(self.envs, seeds, strict=True)]
        goals = self.scaled([[*self.origin[: self.unscored], *info["desired"]] for info in infos])
        states, actions = [self.scaled([info["state"] for info in infos])], []
        for step in range(self.horizon):
            actions.append(behaviour(step, self.sac.actor.states(states[-1], goals)).numpy())
            infos = [env.step(a)[-1] for env, a in zip(self.envs, actions[-1], strict=True)]
            states.append(self.scaled([info["state"] for info in infos]))
        distances = [info["distance"] for info in infos]
        return torch.stack([*states, goals], dim=1), np.stack(actions, axis=1), distances

    def scaled(self, states):
        return torch.tensor((np.array(states) - self.origin) / self.units).float()


@pytest.mark.exhaustive
@pytest.mark.parametrize("task", TASKS)
def test_sac_on_the_true_state_halves_the_do_nothing_distance(task):
    learner = StateLearner(task, seed=0)

    learner.train()

    distance = learner.score(lambda _, states: learner.sac.actor(states))
    do_nothing = learner.score(lambda *_: torch.zeros(LOCKSTEP, learner.axes))
    print(f"{task}: {distance:.4f}, against {do_nothing:.4f} for doing nothing")
    assert distance < 0.5 * do_nothing
