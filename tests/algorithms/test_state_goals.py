"""`mpc` and `sac-her`, on a square that moves, and may push another."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.mpc.effector import find_effector
from blockrl.platform.checks.gpu.dots import DotPositions

TOY = f"{__name__}:Toy"
BOTH = ["mpc", "sac-her"]


class Toy(DotPositions):
    """Has three idle numbers before the squares' places, and may have one fault."""

    def __init__(self, block=False, ends=False, fault=None):
        super().__init__(block)
        self.ends, self.fault = ends, fault
        idle = Discrete(3) if fault == "discrete" else Box(-9, 9, (3,), np.float32)
        spaces = {"idle": idle, **self.observation_space}
        if fault == "no goal":
            del spaces["achieved_goal"]
        self.observation_space = Dict(spaces)

    def step(self, action):
        seen, reward, _, _, info = super().step(0 * action if self.fault == "stuck" else action)
        ended = self.ends and seen["observation"][0] > 0.6
        if self.fault == "nan":
            seen["idle"][1] = np.nan
        return seen, reward + (self.fault == "reward"), ended, False, info

    def _observe(self):
        seen, info = super()._observe()
        idle = self.np_random.random(3, np.float32) * (self.fault != "stuck")
        return seen | {"idle": idle}, info


def toy_run(name, steps, horizon=30, preset="cpu", toy=None, **algo):
    torch.set_num_threads(1)
    algo = {"name": name, "eval_every": 1000, "eval_episodes": 24, "compile": False, **algo}
    env = {"name": TOY, "horizon": horizon, "kwargs": toy or {}}
    return PlainRun(resolve_problem(algo, env, preset=preset, stop={"env_steps": steps}))


def test_mpc_finds_the_hand_and_pushes_the_block_to_its_goal_with_no_reward():
    small = {"hidden": (64, 64, 64), "members": 2, "plans": 32, "updates_per_step": 0.5, "lr": 5e-3}
    # The way round the block is longer than the default plan.
    far = {"plan_steps": 16, "gamma": 0.95}
    run = toy_run("mpc", 8400, 60, toy={"block": True, "fault": "reward"}, **small, **far)

    score = run.finish()

    assert score["effector"] == "observation[0:2]"
    assert run.trainer.policy.scales.lead > 0
    assert score["train"] < 0.5 * min(score["do_nothing"], score["random"])


def test_mpc_names_no_effector_and_settles_where_the_goal_is_the_robots_own_place():
    score = toy_run("mpc", 1800, warmup_steps=600, hidden=(32, 32), plans=16).finish()

    assert score["effector"] is None and score["success"] == 1
    assert score["train"] < 0.025 * score["do_nothing"]


def test_an_effector_is_near_when_the_object_starts_and_not_always():
    torch.manual_seed(0)
    block, hand, onsets = torch.rand(200, 2), torch.rand(200, 2), torch.arange(200) % 10 == 0
    hand[onsets] = block[onsets] + torch.tensor([0.03, 0.04])
    readings = torch.cat([block + 0.01, torch.rand(200, 1), hand], dim=1)

    assert find_effector(readings, block, onsets) == (3, pytest.approx(0.05))
    assert find_effector(readings[:, :3], block, onsets) is None


def test_sac_her_learns_from_a_sparse_reward():
    score = toy_run("sac-her", 2400, hidden=(64, 64), warmup_steps=600, batch_size=128).finish()

    assert score["success"] > 0.85 > 0.1 > score["do_nothing_success"]


def test_a_relabelled_step_has_the_environments_reward_for_its_new_goal():
    run = toy_run("sac-her", 600, preset="smoke", toy={"ends": True})
    run.finish()
    scale = run.trainer.policy.standardise

    batch = run.trainer._draw(2000)

    achieved, goals = (batch[key] / scale.gain[-2:] for key in ("next_latents", "goals"))
    expected = Toy().compute_reward(achieved.numpy(), goals.numpy(), {})
    np.testing.assert_array_equal(batch["rewards"], expected)
    assert 0.1 < (expected == 0).mean() < 0.8 and 0 < (batch["continues"] == 0).sum() < 200


@pytest.mark.parametrize("name", BOTH)
def test_only_real_steps_are_stored_and_counted_where_episodes_end_early(name):
    run = toy_run(name, 200, preset="smoke", toy={"ends": True}, replay_steps=1000)
    run.finish()
    trainer, progress = run.trainer, run.workers.progress

    before, after = (trainer.states(trainer.buffer.steps + shift) for shift in (0, 1))

    assert len(before) == progress.env_steps < 30 * progress.episodes
    moved = (before[:, -2:] + trainer.buffer.actions[trainer.buffer.steps] / 24).clamp(
        1 / 16, 15 / 16
    )
    torch.testing.assert_close(after[:, -2:], moved)
