"""SAC updates, beside Stable-Baselines3, RLlib and SBX."""

import os
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv
from timing import OURS, Row, Rows, Work, device_clock, median_rates, repeated
from workloads import AXES, HELD, HORIZON, check_size, filled_run, problem, updating

from blockrl.algorithms.core.settings import PresetName


def sac() -> Rows:
    """Compare updates a second, each with its draw from replay. A GPU is used if there is one."""
    return _beside_peers("sac", "paper")


def small() -> Rows:
    """Compare them at the `cpu` preset's size, where a compiled peer is at its best."""
    return _beside_peers("sac_small", "cpu")


def mixed() -> Rows:
    """Compare them with ours in bfloat16. The peers stay in float32, which is all they offer."""
    return _beside_peers("mixed", "paper", precision="bfloat16")


def _beside_peers(name: str, preset: PresetName, **settings: Any) -> Rows:
    gpu = torch.cuda.is_available()
    device, count = ("cuda", 200) if gpu else ("cpu", 10 if preset == "paper" else 400)
    pasf = problem("pasf", "reach", preset, compile=not gpu, **settings)
    run: Any = filled_run(pasf, HELD // 3, device)
    networks = (run.trainer.controller.sac.actor, run.trainer.controller.sac.critic)
    weights = sum(tensor.numel() for network in networks for tensor in network.parameters())
    peers = {"Stable-Baselines3": baselines(pasf.algo, weights, device, count)}
    if preset == "paper":
        from rllib_sac import update_of  # Here, so that a machine without Ray has the rest.

        peers["RLlib"] = repeated(update_of(pasf.algo, weights, gpu), 2)
    else:
        peers["SBX"] = _sbx(pasf.algo, weights, count)
    # Ours records its update anew in each round, so its rounds have a run's own length.
    ours, clock = (
        updating(run, "sac", 10 * count if preset == "paper" else 1300),
        device_clock(device),
    )
    rates = median_rates({OURS: ours, **peers}, clock)
    unit = f"updates a {clock.unit}"
    return {f"{name}/{peer}": Row(rates[OURS], rates[peer], unit) for peer in peers}


def baselines(settings: Any, weights: int, device: str, count: int, axes: int = AXES) -> Work:
    """Return so many updates of Stable-Baselines3's SAC, which must have so many weights."""
    model = _filled(SAC, settings, device, axes)
    tensors = [*model.actor.parameters(), *model.critic.parameters()]
    check_size("Stable-Baselines3", tensors, weights)

    def update() -> int:
        model.train(count, settings.sac_batch)
        return count

    return update


def _sbx(settings: Any, weights: int, count: int) -> Work:
    """Return its updates. It draws them all at once, and runs them as one compiled loop."""
    os.environ["NPROC"] = "1"  # The size of XLA's thread pool.
    import jax
    import sbx

    model = _filled(sbx.SAC, settings, "cpu")
    states = model.policy.actor_state, model.policy.qf_state
    check_size("SBX", jax.tree.leaves([state.params for state in states]), weights)

    def update() -> int:
        model.train(count, settings.sac_batch)
        jax.block_until_ready(model.policy.actor_state.params)
        return count

    return update


def _filled(algorithm: Any, settings: Any, device: str, axes: int = AXES) -> Any:
    model = algorithm(
        "MultiInputPolicy",
        DummyVecEnv([lambda: _Latents(settings.latent_size, axes)] * (HELD // HORIZON)),
        policy_kwargs={"net_arch": list(settings.hidden)},
        # Four goals in five are relabelled, as ours are.
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 4},
        buffer_size=2 * HELD,
        learning_starts=2 * HELD,
        learning_rate=settings.sac_lr,
        gamma=settings.gamma,
        tau=settings.tau,
        device=device,
        seed=0,
    )
    model.set_logger(Logger(None, []))
    model.learn(HELD)
    return model


class _Latents(gymnasium.Env[Any, Any]):
    """Random latents and goals, to fill a buffer with. The reward is ours: −‖z′ − z_g‖."""

    def __init__(self, size: int, axes: int) -> None:
        self._size = size
        self.observation_space = Dict(
            achieved_goal=Box(0, 1, (size,)), desired_goal=Box(0, 1, (size,))
        )
        self.action_space = Box(-1, 1, (axes,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, self._goal = 0, self.np_random.random(self._size, np.float32)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        observation = self._observe()
        reward = self.compute_reward(observation["achieved_goal"], self._goal, None)
        return observation, float(reward), False, self._steps == HORIZON, {}

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return -np.linalg.norm(achieved - desired, axis=-1)

    def _observe(self) -> dict[str, Any]:
        latent = self.np_random.random(self._size, np.float32)
        return {"achieved_goal": latent, "desired_goal": self._goal}
