"""The papers' own figures. None of them was measured with blockrl."""

from math import inf

TASID_PAPER = "Liu et al., 2022"
PASF_PAPER = "Han et al., 2021"

_NEVER = (inf,) * 5
_LOCK_THOUSANDS: dict[str, dict[int, tuple[float, ...]]] = {
    "TASID": {
        5: (9, 9, 17, 175, 241),
        10: (29, 30, 32, 33, 41),
        15: (41, 42, 42, 43, 55),
        20: (52, 53, 54, 56, 63),
        25: (67, 69, 142, 198, 341),
        40: (123, 138, 156, 217, 303),
    },
    "PPO": {5: (31, 58, 69, 81, 128)},
    "PPO+RND": {
        5: (12, 17, 18, 27, 41),
        10: (103, 106, 141, 152, 245),
        15: (102, 111, 147, 167, 318),
        20: (349, 384, 459, inf, inf),
        25: (383, 458, inf, inf, inf),
    },
    "PPO+DR": {5: (53, 66, 77, 91, 186)},
    "PPO+RND+DR": {
        5: (40, 50, 53, 66, 143),
        10: (170, 194, 214, 252, 364),
        20: (265, inf, inf, inf, inf),
        25: (352, 409, inf, inf, inf),
    },
}

LOCK_EPISODES: dict[str, dict[int, tuple[float, ...]]] = {
    method: {
        horizon: tuple(1000 * count for count in seeds.get(horizon, _NEVER))
        for horizon in _LOCK_THOUSANDS["TASID"]
    }
    for method, seeds in _LOCK_THOUSANDS.items()
}
"""Episodes to reach 0.95·v^ρ on the lock at η = 0.1: by method and horizon, one for each seed.

A seed that had not done so after 500,000 episodes is infinite.
"""

GOAL_SEEDS = 7
_GOAL_METHODS = ("PA-SF", "Skew-Fit", "Skew-Fit+RAD", "DBC", "MISA", "Skew-Fit trained on test")

GOAL_DISTANCES: dict[str, dict[str, float]] = {
    task: dict(zip(_GOAL_METHODS, distances, strict=True))
    for task, distances in {
        "reach": (0.078, 0.112, 0.105, 0.185, 0.236, 0.055),
        "door": (0.103, 0.184, 0.162, 0.32, 0.255, 0.057),
        "push": (0.072, 0.086, 0.083, 0.095, 0.099, 0.054),
        "pickup": (0.028, 0.037, 0.040, 0.045, 0.043, 0.020),
    }.items()
}
"""Final distance on test domains, by task and method, read off the paper's plots.

In metres; on Door, in radians.
"""

GOAL_ENV_STEPS = {"reach": 35_000, "door": 150_000, "push": 400_000, "pickup": 280_000}
"""Environment steps at the end of those plots."""
