"""Gymnasium's Taxi as a user's target: 500 states, rewards on every step, and an early end."""

import gymnasium
import numpy as np
from gymnasium.envs.toy_text import TaxiEnv

from blockrl.envs.discrete.contract import Truth
from blockrl.envs.discrete.planning import robust_policy, target_return

_TAXI = TaxiEnv()
_BACKGROUND = np.random.default_rng(0).integers(200, size=(100, 150), dtype=np.uint8)


class SlipperyTaxi(gymnasium.Env):
    """Shows the state's number, or a large picture in which three pixels tell it."""

    action_space = _TAXI.action_space

    def __init__(self, starts, eta, pixels):
        self.starts, self.eta, self.pixels = starts, eta, pixels
        picture = gymnasium.spaces.Box(0, 255, _BACKGROUND.shape, np.uint8)
        self.observation_space = picture if pixels else _TAXI.observation_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.starts))
        return self._observe(), {}

    def step(self, action):
        if self.np_random.random() < self.eta:
            action = self.np_random.integers(6)
        [(_, self.state, reward, terminated)] = _TAXI.P[self.state][action]
        return self._observe(), reward, terminated, False, {}

    def _observe(self):
        if not self.pixels:
            return self.state
        row, column, passenger, destination = _TAXI.decode(self.state)
        picture = _BACKGROUND.copy()
        picture[[16 * row, 85, 99], [30 * column, 30 * passenger, 30 * destination]] = 255
        return picture


def taxi_section(folder, starts=(328,), eta=0.1, pixels=False, horizon=25):
    """Write the simulator's table, and return the `env` section."""
    rows = ["state,action,next_state,reward"]
    for state, moves in _TAXI.P.items():
        *_, passenger, destination = _TAXI.decode(state)
        if passenger != destination:
            rows += [f"{state},{action},{m[0][1]},{m[0][2]}" for action, m in moves.items()]
    (folder / "taxi.csv").write_text("\n".join(rows))
    return {
        "name": f"{__name__}:SlipperyTaxi",
        "kwargs": {"starts": starts, "eta": eta, "pixels": pixels},
        "simulator": folder / "taxi.csv",
        "start": list(starts),
        "horizon": horizon,
    }


def robust_return(simulator, eta):
    """Return v^ρ where uniform actions replace a share eta of those asked for."""
    shape = simulator.rewards.shape
    truth = Truth(simulator, eta, np.full(shape[:2], eta), np.full(shape, 1 / shape[2]))
    return target_return(truth, robust_policy(simulator, eta))
