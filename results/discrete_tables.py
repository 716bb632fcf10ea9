"""The tables of the methods for discrete targets."""

import math
from collections.abc import Iterator

import pandas as pd
from cells import Row, count, cpu_time, pick

from blockrl.platform.report.data.published import LOCK_EPISODES

HORIZONS = (5, 10, 15, 20, 25, 40)
_PPO = "ppo algo.entropy=0.0 algo.solved_evaluations=10"
_RND = "ppo-rnd algo.bonus=100.0 algo.entropy=0.001 algo.solved_evaluations=10"
_RANDOMISED = "algo.pretraining_episodes=500000"
LOCK = {
    "TASID-EM": "tasid-em stop.episodes=128",
    "TASID": "tasid",
    "PPO": _PPO,
    "PPO+RND": _RND,
    "PPO+DR": f"{_PPO} {_RANDOMISED}",
    "PPO+RND+DR": f"{_RND} {_RANDOMISED}",
}
_ETAS = (0.1, 0.2, 0.3, 0.4, 0.5)
_LAVA = {
    "`tasid-em algo.eta=auto`": "tasid-em algo.eta=auto",
    "`tasid`": "tasid",
    "`tasid` on the paper's budget": "tasid algo.max_transitions=4500 algo.n_d=11900",
}
_BEYOND = {
    "Horizon 100": "env.horizon=100 stop.episodes=256",
    "Horizon 40, with η = 0.3 unknown": "algo.eta=auto env.eta=0.3 env.horizon=40",
    "Horizon 40, with 20 distractors": "env.distractors=20 env.horizon=40",
    "Horizon 40, with shuffled codes": "env.horizon=40 env.shuffle_codes=true",
    "Three starts": "env.starts=3 stop.episodes=2048",
}


def at_horizon(runs: pd.DataFrame, name: str, horizon: int) -> pd.DataFrame:
    """Return the runs of one of `LOCK`'s methods."""
    return _on_lock(runs, LOCK[name], horizon)


def to_solve(group: pd.DataFrame) -> float:
    """Return the median episodes to solve. An unsolved seed counts as infinite."""
    return float(group["episodes_to_solve"].fillna(math.inf).median())


def lock(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield the episodes to solve at each horizon, with the paper's in brackets."""
    for name in LOCK:
        row = {"Horizon": name}
        for horizon in HORIZONS:
            group = at_horizon(runs, name, horizon)
            ours = "–" if group.empty else f"{count(to_solve(group))} [{_solved(group)}]"
            theirs = LOCK_EPISODES.get(name, {}).get(horizon)
            row[str(horizon)] = ours + (f" ({count(pd.Series(theirs).median())})" if theirs else "")
        yield row


def lock_grid(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield the seeds that solve the lock in `tasid_lock`, and their mean return over v^ρ."""
    for n_d in (1000, 2500, 10000):
        words, row = "tasid preset=paper" + f" algo.n_d={n_d}" * (n_d != 2500), {"n_D": f"{n_d:,}"}
        for horizon in HORIZONS:
            row[f"H = {horizon}"] = _ratio(_on_lock(runs, words, horizon))
        yield row


def lava(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield the return over v^ρ at each η."""
    for name, words in _LAVA.items():
        groups = {
            eta: pick(runs, words + f" env.eta={eta}" * (eta != 0.1), "lava") for eta in _ETAS
        }
        tried = pd.concat(groups.values())
        yield {
            "η": name,
            **{str(eta): _ratio(group) for eta, group in groups.items()},
            "Episodes used": count(tried["episodes"].median()),
            "CPU s": cpu_time(tried),
        }


def beyond(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield `tasid-em`'s results on harder locks, and on MiniGrid."""
    for name, settings in _BEYOND.items():
        group = pick(runs, f"tasid-em {settings}", "lock")
        yield _used(f"The lock: {name[0].lower()}{name[1:]}", f"{_solved(group)} solved", group)
    stock = runs[runs["env"].str.startswith("minigrid:") & (runs["algo"] == "tasid-em")]
    for env, group in stock.groupby("env"):
        yield _used(f"`{env}`", ", ".join(f"{rate:.0%}" for rate in group["success"]), group)


def _on_lock(runs: pd.DataFrame, words: str, horizon: int) -> pd.DataFrame:
    return pick(runs, words + f" env.horizon={horizon}" * (horizon != 10), "lock")


def _ratio(group: pd.DataFrame) -> str:
    return "–" if group.empty else f"{group['ratio'].mean():.2f} [{_solved(group)}]"


def _used(task: str, result: str, group: pd.DataFrame) -> Row:
    episodes = count(group["episodes"].median())
    return {"Task": task, "Result": result, "Episodes used": episodes, "CPU s": cpu_time(group)}


def _solved(group: pd.DataFrame) -> str:
    return f"{group['episodes_to_solve'].notna().sum()}/{len(group)}"
