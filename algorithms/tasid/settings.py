"""TASID's settings."""

from typing import Any, ClassVar

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import EnvSettings

MAX_STARTS = 16
_PAPER_EPISODES = 500_000


class TASIDSettings(DiscreteSettings):
    """The paper's TASID: a robust plan, followed by decoding states with inverse models."""

    stacks: ClassVar[bool] = True

    n_d: int = Field(2500, ge=10, le=10_000_000)
    """Episodes for each step's inverse model, and for each start."""
    mean_successor: bool = True
    """Decode the successor whose actions are likeliest on average, not the top action's."""
    skip_settled: bool = True
    """Abandon an episode once it is decoded to a state that no action leaves."""
    min_running: float = Field(0.005, ge=0, le=0.5)
    """Once a smaller share of episodes lasts to a step, the last model serves the rest."""
    roll_in_noise: float = Field(0.0, ge=0, le=1)
    """In half of the episodes, the chance of a uniform action on the way. It finds rare states."""
    max_transitions: int | None = Field(None, ge=10)
    """Fit on at most so many, taken evenly from the decoded states, so that rare ones count."""
    replay_transitions: int = Field(0, ge=0, le=10_000_000)
    """Keep so many. Steps that the simulator treats alike then share them, and one model."""
    standardise: bool = True
    """Centre and scale inputs by the data so far. Otherwise bytes are only divided by 255."""
    convolutions: bool = True
    """Read images with the paper's CNN. Otherwise they go to the MLP, as vectors do."""
    hidden: int = Field(56, ge=1, le=4096)
    """Width of the MLP's two hidden layers."""
    lr: float = Field(5e-3, gt=0, le=1)
    """Adam's learning rate."""
    weight_decay: float = Field(0.0, ge=0, le=1)
    """Adam's L2 penalty. It keeps a model from learning slips by heart, from noise in pixels."""
    batch_size: int = Field(256, ge=2, le=1_000_000)
    """Transitions for a gradient step."""
    grad_clip: float | None = Field(None, gt=0)
    """The longest gradient, if there is a limit."""
    held_out: float = Field(0.2, gt=0, le=0.5)
    """The share of transitions that picks the best epoch."""
    epochs: int = Field(100, ge=1, le=100_000)
    """The most passes over a step's data."""
    patience: int = Field(4, ge=1, le=100_000)
    """Stop after so many epochs with no gain on the held-out data."""
    min_gain: float = Field(1e-3, ge=0, le=1)
    """A smaller fall in the held-out loss does not renew the patience."""
    cluster_restarts: int = Field(4, ge=1, le=100)
    """With several starts: tries at clustering first observations, of which the best is kept."""
    cluster_entropy: float = Field(0.02, ge=0, le=1)
    """With several starts: the reward for soft assignments, which keeps clusters from merging."""
    n_t: int = Field(200, ge=1, le=10_000_000)
    """With several starts: episodes that test each pairing of a cluster with a start."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        algo = cls.shared_defaults(name, env)
        if name == "smoke":
            small = {
                "n_d": 32,
                "epochs": 2,
                "n_t": 8,
                "max_transitions": 28,
                "cluster_restarts": 2,
                "image_size": 14,
            }
            return Preset(algo | _cpu(env) | small)
        if name == "paper":
            return Preset(algo | _paper(env), Stop(episodes=_PAPER_EPISODES))
        return Preset(algo | _cpu(env))

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` if η is unknown, or the starts are too many."""
        super().check(env)
        if (starts := len(getattr(env, "start", ()))) > MAX_STARTS:
            raise InputError(
                f"env.start lists {starts} states, but tasid takes at most {MAX_STARTS}: its "
                "episodes grow with the square of their number. Use tasid-em."
            )

    def check_task(self, task_spec: Any) -> None:
        """Raise `InputError` if the simulator's own starts are too many."""
        if (starts := len(task_spec.simulator.starts)) > MAX_STARTS:
            raise InputError(
                f"The simulator has {starts} starts, but tasid takes at most {MAX_STARTS}. "
                "Use tasid-em."
            )


def _cpu(env: EnvSettings) -> dict[str, Any]:
    if env.name == "lock":
        # One wrong state spoils an episode, so a longer lock needs a smaller error at each step:
        # more data, and a rate at which no lucky early epoch wins on the held-out loss.
        horizon = env.model_dump()["horizon"]
        return {"n_d": min(2000 + 50 * horizon, 6000), "lr": 5e-3 if horizon <= 10 else 1.5e-3}
    # Where slips lead far from the route, the states that decide the score are the rare ones.
    algo = {"roll_in_noise": 0.3, "batch_size": 64, "lr": 1e-3, "patience": 8}
    if env.name == "lava":
        algo |= {"n_d": 4000, "max_transitions": 1500, "min_running": 0.03, "held_out": 0.1}
        algo |= {"replay_transitions": 50_000, "weight_decay": 3e-3}
        algo |= {"batch_size": 256, "patience": 20, "min_gain": 0.0}
        return algo | {"image_size": 14, "convolutions": False}
    return algo | {"n_d": 500}


def _paper(env: EnvSettings) -> dict[str, Any]:
    algo: dict[str, Any] = {
        "mean_successor": False,
        "skip_settled": False,
        "min_running": 0.0,
        "standardise": False,
        "lr": 3e-4,
        "patience": 10,
        "min_gain": 0.0,
    }
    if env.name == "lava":
        n_d = _PAPER_EPISODES // env.model_dump()["horizon"]
        return algo | {"n_d": n_d, "batch_size": 256, "grad_clip": 100.0}
    return algo | {"n_d": 2500, "batch_size": 32, "grad_clip": 0.25}
