"""The tables of the goal methods."""

from collections.abc import Iterator

import pandas as pd
from cells import NOT_RUN, Row, cpu_time, distance, interval, pick

from blockrl.platform.report.data.published import GOAL_DISTANCES

GROUNDED = "pasf-grounded"
FETCH_REACH = "gymnasium_robotics:FetchReach-v4"
TASKS = {"reach": "Reach (m)", "door": "Door (rad)", "push": "Push (m)", "pickup": "Pickup (m)"}
METHODS = {
    GROUNDED: None,
    "pasf": "PA-SF",
    "skewfit": "Skew-Fit",
    "skewfit-rad": "Skew-Fit+RAD",
    "skewfit-rad algo.augmentation=cutout-color": None,
    "misa": "MISA",
    "dbc": "DBC",
    "skewfit algo.train_on=test": "Skew-Fit trained on test",
}
"""Each with its name in the paper's figures."""
_BASELINES = [words for words in METHODS if words != GROUNDED and "train_on" not in words]
_WITHOUT_MD = "pasf algo.alpha_diff=0.0 algo.alpha_mmd=0.0"
_GRIDS_CHOICE = "pasf env.scene=paper algo.alpha_diff=1.0 algo.alpha_mmd="
_MORE_ON_REACH = {
    "`pasf preset=paper`": "pasf preset=paper env.scene=paper",
    "That, with no MMD and no D": f"{_WITHOUT_MD} preset=paper env.scene=paper",
    "`pasf algo.alpha_mmd=1000 algo.alpha_diff=1`": f"{_GRIDS_CHOICE}1000.0",
    "That, with no MMD": f"{_GRIDS_CHOICE}0.0",
    "`pasf preset=paper`, in our scene": "pasf preset=paper algo.pixel_variance=1.0",
    "`skewfit preset=paper`, in our scene": "skewfit preset=paper algo.pixel_variance=1.0",
}
_KEPT = 0.9
_SEEDS = 3
_WEBCAM = "env.webcam=true stop.iterations=1"
_PUSHER = "algo.controller=pusher stop.env_steps=150000"
_MOVED = (
    "env.domains.train=[train/0] env.view.azimuth=330.0 env.view.distance=0.9393 "
    "env.view.elevation=-35.0 env.view.lookat=[1.3536,0.7519,0.5396] stop.env_steps=2000"
)
SCENES = [
    ("FetchReach", FETCH_REACH, "", 0.99),
    ("FetchPush", "gymnasium_robotics:FetchPush-v4", "stop.env_steps=75000", 0.85),
    ("FetchPush, by the scripted pusher", "gymnasium_robotics:FetchPush-v4", _PUSHER, None),
    ("FetchPickAndPlace, likewise", "gymnasium_robotics:FetchPickAndPlace-v4", _PUSHER, None),
]
HARDER = [
    ("Reach, trained through a poor webcam", "reach", _WEBCAM, 0.15),
    ("Push, likewise", "push", _WEBCAM, 0.5),
    ("Two pucks of one colour", "push-two", "", 0.6),
    ("The same, by the scripted pusher", "push-two", _PUSHER, None),
    ("Reacher, by torques", "Reacher-v5", "env.body=fingertip env.frames=2", 0.2),
    (
        "PointMaze, by forces",
        "gymnasium_robotics:PointMaze_Open-v3",
        "algo.eval_episodes=12 env.frames=2",
        0.2,
    ),
]
LOGGED = [
    ("FetchReach, from logs", FETCH_REACH, "data.path=logs/fetch-reach", 0.2),
    ("Push, from logs", "push", "data.path=logs/push", 0.6),
    (
        "Reach, on one robot",
        "arm:Arm",
        "env.instances=1 env.module_dir=examples/one_robot stop.env_steps=10000",
        0.2,
    ),
    ("FetchReach, adapted to a moved camera", FETCH_REACH, f"{_MOVED} from=runs/old", None),
    ("The same from scratch", FETCH_REACH, _MOVED, None),
]
"""A case's name, its environment, its settings and its target."""
_ABLATIONS = [
    ("Nothing", "reach", ""),
    ("Random backgrounds", "reach", "algo.pasted=0.0"),
    ("All other corruptions", "reach", "algo.severity=0.0"),
]


def our_scenes(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield each method's distances, with the paper's in brackets."""
    return _by_task(runs, METHODS, "", timed=True)


def papers_scenes(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield those of PA-SF, its ablation and Skew-Fit under `env.scene=paper`."""
    methods = {"pasf": "PA-SF", _WITHOUT_MD: None, "skewfit": "Skew-Fit"}
    return _by_task(runs, methods, "env.scene=paper", timed=False)


def more_on_reach(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield PA-SF's distances at the paper's size, and with the grid's coefficients."""
    for title, words in _MORE_ON_REACH.items():
        group = pick(runs, words, "reach")
        yield {
            "On Reach": title,
            "Training (m)": interval(group["train"]),
            "Test (m)": distance(group),
            "Latent error rate, training": interval(group["latent_error_rate.train"], 2),
            "Latent error rate, test": interval(group["latent_error_rate.test"], 2),
            "CPU minutes": cpu_time(group, 60),
        }


def _by_task(
    runs: pd.DataFrame, methods: dict[str, str | None], common: str, *, timed: bool
) -> Iterator[Row]:
    for words, name in methods.items():
        groups = {env: pick(runs, f"{words} {common}", env) for env in TASKS}
        minutes = ", ".join(cpu_time(group, 60) or "–" for group in groups.values())
        yield {
            "Method": f"`{words}`",
            **{
                TASKS[env]: distance(group)
                + (f" ({GOAL_DISTANCES[env][name]:.3f})" if name else "")
                for env, group in groups.items()
            },
            **({"CPU minutes": minutes} if timed else {}),
        }
    still = {TASKS[env]: pick(runs, f"pasf {common}", env)["do_nothing"].mean() for env in TASKS}
    yield {"Method": "Doing nothing", **{k: f"{v:.3f}" for k, v in still.items()}}


def successes(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield the rates of success in `SCENES`."""
    for name, env, settings, target in SCENES:
        group = pick(runs, f"{GROUNDED} {settings}", env)
        rates = {
            split.title(): ", ".join(f"{rate:.0%}" for rate in group[f"success.{split}"]) or NOT_RUN
            for split in ("train", "validation", "test")
        }
        met = target and group["success.test"].mean() >= target
        goal = f"{target:.0%}{_verdict(group, met)}" if target else ""
        yield {"Task": name + _earlier(group), **rates, "Target": goal, **_cost(group)}


def from_states(runs: pd.DataFrame) -> Iterator[Row]:
    """Yield `mpc`'s rates of success."""
    for task in ("FetchPush", "FetchPickAndPlace"):
        group = pick(runs, "mpc", f"gymnasium_robotics:{task}-v4")
        rates = ", ".join(f"{rate:.0%}" for rate in group["success"]) or NOT_RUN
        goal = f"95%{_verdict(group, group['success'].mean() >= 0.95)}"
        yield {"Task": task, "Success": rates, "Target": goal, **_cost(group)}


def shares(runs: pd.DataFrame, cases: list[tuple[str, str, str, float | None]]) -> Iterator[Row]:
    """Yield the shares of doing nothing's distance that `pasf-grounded` leaves."""
    for name, env, settings, target in cases:
        group = pick(runs, f"{GROUNDED} {settings}", env)
        train, test = (group[split] / group["do_nothing"] for split in ("train", "test"))
        goal = f"{target}{_verdict(group, test.mean() <= target)}" if target else ""
        cells = {"Train": interval(train, 2), "Test": interval(test, 2)}
        yield {"Case": name + _earlier(group), **cells, "Target": goal, **_cost(group)}


def ablations(runs: pd.DataFrame, shifts: pd.DataFrame) -> Iterator[Row]:
    """Yield `pasf-grounded`'s distances with each part left out."""
    for part, env, settings in _ABLATIONS:
        group, shifted = (pick(rows, f"{GROUNDED} {settings}", env) for rows in (runs, shifts))
        yield {
            "Task": env.title(),
            "Without": part + f": `{settings}`" * bool(settings) + _earlier(group),
            "Training (m)": interval(group["train"]),
            "Test (m)": distance(group),
            "Under all mild shifts (m)": interval(
                shifted["distance"][shifted["shift"] == "all/mild"]
            ),
        }


def under_shifts(shifts: pd.DataFrame) -> Iterator[Row]:
    """Yield how much of its gain each policy keeps."""
    cases = [(GROUNDED, env) for env in (*TASKS, FETCH_REACH)]
    for words, env in [*cases, *((words, "reach") for words in _BASELINES)]:
        if (group := pick(shifts, words, env)).empty:
            continue
        gain, kept = _gains(group)
        alone = kept[kept.index.str.endswith("/strong") & ~kept.index.str.startswith("all")]
        short = alone[alone < _KEPT].sort_values()
        yield {
            "Policy": f"`{words}` on {_title(env)}",
            "Seeds": str(group["seed"].nunique()),
            "Gain": f"{gain:.0%}",
            f"Shifts that leave {_KEPT:.0%}": f"{len(alone) - len(short)} of {len(alone)}",
            "The worst": ", ".join(
                f"`{name.removesuffix('/strong')}` {share:.0%}" for name, share in short[:3].items()
            ),
            "All, mild": f"{kept['all/mild']:.0%}",
            "All, strong": f"{kept['all/strong']:.0%}",
        }


def headline(runs: pd.DataFrame, shifts: pd.DataFrame) -> Iterator[Row]:
    """Yield the README's table: ours beside the strongest baseline, and under all shifts."""
    for env, title in (TASKS | {FETCH_REACH: "FetchReach (m), a scene that others made"}).items():
        groups = {words: pick(runs, words, env) for words in (GROUNDED, *_BASELINES)}
        tried = [words for words in _BASELINES if not groups[words].empty]
        best = min(tried, key=lambda words: groups[words]["test"].mean(), default=None)
        kept = _gains(pick(shifts, GROUNDED, env))[1]
        yield {
            "Task": title,
            "Doing nothing": f"{groups[best or GROUNDED]['do_nothing'].mean():.3f}",
            "`pasf`": _mean(groups["pasf"]),
            "The strongest baseline": f"{_mean(groups[best])} {_short(best)}" if best else NOT_RUN,
            f"`{GROUNDED}`": _mean(groups[GROUNDED]),
            "Its gain that is left under all shifts: mild, strong": (
                f"{kept['all/mild']:.0%}, {kept['all/strong']:.0%}"
            ),
        }


def _gains(shifted: pd.DataFrame) -> tuple[float, pd.Series]:
    """Return the unshifted gain, and the part of it that is kept under each shift."""
    gains = 1 - shifted.groupby("shift")["share"].mean()
    return gains["none"], gains / gains["none"]


def _mean(group: pd.DataFrame) -> str:
    return NOT_RUN if group.empty else f"{group['test'].mean():.3f} [{len(group)}]"


def _short(words: str) -> str:
    return "RAD with cutout" if "cutout" in words else str(METHODS[words])


def _title(env: str) -> str:
    return "FetchReach" if env == FETCH_REACH else env.title()


def _earlier(group: pd.DataFrame) -> str:
    """Return the mark of runs that chose their own controller, and so do not name it."""
    return " ¶" * bool("controller" not in group or group["controller"].isna().any())


def _verdict(group: pd.DataFrame, met: object) -> str:
    if group.empty:
        return ""
    few = f", on {len(group)} of {_SEEDS} seeds" * (len(group) < _SEEDS)
    return (": met" if met else ": **missed**") + few


def _cost(group: pd.DataFrame) -> Row:
    steps = "" if group.empty else f"{group['env_steps'].median():,.0f}"
    return {"Steps": steps, "CPU minutes": cpu_time(group, 60)}
