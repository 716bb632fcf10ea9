"""Episodes may end at any step. Only the steps that were taken are stored and counted."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from hypothesis import given, settings
from hypothesis import strategies as st

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer, Layout
from blockrl.algorithms.goal.rollout.sampling import collect, warm_up
from blockrl.envs.goal.rollouts import play, replaying
from tests.algorithms.goal_toys import METHODS

HORIZON = 12


class Fuse(gymnasium.Env):
    """Its seed decides its length. Its first pixel shows the steps taken, and that length."""

    taken = Counter()
    action_space = Box(-1, 1, (2,), np.float32)
    observation_space = Dict(
        dict.fromkeys(("observation", "desired_goal"), Box(0, 255, (48, 48, 3), np.uint8))
    )

    def __init__(self, wall, longest=HORIZON + 3):
        self.wall, self.longest = wall, longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, 1 + seed % self.longest
        self.place, self.goal = self.np_random.uniform(8, 40, (2, 2))
        return self.observe()

    def step(self, action):
        assert self.steps < self.length
        self.steps, self.place = self.steps + 1, (self.place + 2 * action).clip(5, 42)
        self.taken["steps"] += 1
        (observation, info), ended = self.observe(), self.steps == self.length
        return observation, 0.0, ended and self.length % 2, ended and not self.length % 2, info

    def observe(self):
        images = np.full((2, 48, 48, 3), self.wall, np.uint8)
        for image, (row, column) in zip(images, np.int_([self.place, self.goal]), strict=True):
            image[row - 3 : row + 3, column - 3 : column + 3] = 255
        images[0, 0, 0, :2] = self.steps, min(self.length, HORIZON)
        distance = np.linalg.norm(self.place - self.goal)
        return {"observation": images[0], "desired_goal": images[1]}, {"distance": distance}


def fuse_problem(name, env=(), **algo):
    domains = {"train": [{"wall": 20}, {"wall": 90}], "test": [{"wall": 150}]}
    env = {"name": f"{__name__}:Fuse", "horizon": HORIZON, "domains": domains, **dict(env)}
    return resolve_problem({"name": name, **algo}, env, preset="smoke")


def fuse_run(name, env=(), **algo):
    return PlainRun(fuse_problem(name, env, **algo))


def assert_only_real_steps(buffer):
    steps = buffer.steps
    now, after, last = (
        buffer.frames[at, 0, 0].long() for at in (steps, steps + 1, buffer.last[steps])
    )
    assert torch.equal(after[:, 0], now[:, 0] + 1)
    assert torch.equal(last[:, 0] - now[:, 0], buffer.last[steps] - steps)
    assert (last[:, 0] <= now[:, 1]).all()


def test_a_rollout_says_where_and_how_each_episode_ended():
    with fuse_problem("pasf", {"instances": 6}).env.opened() as task:
        moves = replaying(np.zeros((5, HORIZON, 2), np.float32))
        rollout = play(task, "train/0", [0, 1, 4, 13, 2], moves, HORIZON)
        brief = play(task, "train/0", [0, 2], moves, HORIZON)

    assert rollout.lengths.tolist() == [1, 2, 5, HORIZON, 3]
    assert rollout.terminated.tolist() == [True, False, True, False, True]
    assert rollout.frames[:, -1, 0, 0, 0].tolist() == rollout.lengths.tolist()
    assert brief.actions.shape[1] == 3


@pytest.mark.parametrize("name", METHODS)
def test_the_steps_that_are_counted_and_stored_are_those_that_were_taken(name):
    aligned = {"aligned_frames": 500} if name.startswith("pasf") else {}
    run = fuse_run(name, warmup_steps=60, epoch_steps=72, replay_frames=500, **aligned)
    Fuse.taken.clear()

    warm_up(run.workers)
    warmup = run.workers.progress.env_steps
    collect(run.workers)

    buffer, counted = run.trainer.buffer, run.workers.progress.env_steps
    assert counted == Fuse.taken["steps"] == len(buffer.steps)
    assert 120 <= warmup < 180 and 72 <= counted - warmup < 150
    assert_only_real_steps(buffer)


@pytest.mark.parametrize(
    ("name", "algo", "env"),
    [
        *[(name, {}, {}) for name in METHODS],
        ("pasf", {}, {"kwargs": {"longest": 1}}),
        ("pasf-grounded", {}, {"kwargs": {"longest": 1}}),
        ("pasf-grounded", {"metric": "time"}, {"kwargs": {"longest": 1}}),
        ("pasf-grounded", {"metric": "auto"}, {"frames": 2}),
    ],
)
def test_such_a_run_trains_scores_and_resumes_exactly(name, algo, env):
    whole, resumed = (fuse_run(name, env, diagnostics_every=0, **algo) for _ in range(2))
    whole.step()
    resumed.restore(whole)

    assert resumed.finish() == whole.finish()
    assert_only_real_steps(resumed.trainer.buffer)


def test_one_robot_plays_until_it_has_taken_the_steps_of_its_budget():
    env = {"name": f"{__name__}:Fuse", "horizon": HORIZON, "instances": 1, "kwargs": {"wall": 9}}
    algo = {"name": "pasf-grounded", "warmup_steps": 40, "aligned_frames": 500}
    algo |= {"replay_frames": 500, "eval_every": 100, "diagnostics_every": 0}
    run = PlainRun(resolve_problem(algo, env, preset="smoke", stop={"env_steps": 70}))
    Fuse.taken.clear()

    counted = run.step()["env_steps"]

    assert 70 <= counted == Fuse.taken["steps"] == len(run.trainer.buffer.steps) < 70 + HORIZON
    assert_only_real_steps(run.trainer.buffer)


@settings(deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=40))
def test_a_buffer_holds_the_newest_episodes_whole_whatever_their_lengths(lengths):
    layout = Layout(domains=1, horizon=6, replay_steps=24, aligned_length=6, aligned_steps=24)
    buffer, loaded = (EpisodeBuffer(layout, 1, torch.device("cpu"), (2,)) for _ in range(2))
    for episode, length in enumerate(lengths):
        frames = np.uint8([[[episode, step] for step in range(length + 1)]])
        actions = np.zeros((1, length, 1), np.float32)
        buffer.add(0, {"frames": frames, "goals": frames[:, 0], "actions": actions}, aligned=True)
    loaded.load_state_dict(buffer.state_dict())

    held = sorted(map(tuple, loaded.frames[loaded.steps].tolist()))
    kept = range(held[0][0], len(lengths))
    assert held == [(episode, step) for episode in kept for step in range(lengths[episode])]
    # Of its 32 slots, less than two full episodes' lie idle.
    assert kept.start == 0 or sum(lengths[episode] + 2 for episode in kept) > 32 - 16
    lasts = loaded.frames[loaded.last[loaded.steps]].tolist()
    assert all(step == lengths[episode] for episode, step in lasts)
    drawn = loaded.frames[loaded.draw_aligned(500, torch.manual_seed(0))[0]].tolist()
    assert all(episode in kept and step <= lengths[episode] for episode, step in drawn)
