"""PPO's own method: its trainer adds RND whenever `bonus` is above 0."""

from blockrl.algorithms.ppo.method import METHOD

__all__ = ["METHOD"]
