"""Run and sweep folders that hold made-up numbers."""

import io

import numpy as np
from PIL import Image

from blockrl.platform.runs.files import csv_bytes, write_atomically
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.raw import spec_from_names
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.sweep.folder import SweepRecord
from blockrl.platform.sweep.plan import plan_sweep

PAPERS_SCENE = {"env.scene": "paper"}


def write_run(path, algo="tasid", env="lock", settings=None, **outcome):
    """`outcome` is as for `fill`."""
    folder = RunFolder(path)
    folder.create(resolve(spec_from_names(algo, env, settings or {})))
    return fill(folder, **outcome)


def write_sweep(path, algo, env, grid, outcome):
    """`outcome` gives `fill`'s arguments for a trial's settings."""
    plan = plan_sweep(spec_from_names(algo, env, grid))
    record = SweepRecord.of(plan)
    record.write(path)
    for trial, spec in zip(plan.trials, plan.specs, strict=True):
        folder = RunFolder(path / trial.name)
        folder.create(spec)
        fill(folder, **outcome(trial.settings))
    return record


def fill(folder, score=None, rows=None, status="finished", error=None):
    score = discrete_score(9.0) if score is None else score
    rows = rising_to(score) if rows is None else rows
    columns = list(dict.fromkeys(key for row in rows for key in row))
    write_atomically({folder.progress_file: csv_bytes(rows, columns)})
    counts = {key: rows[-1][key] for key in ("episodes", "env_steps", "wall_s")} if rows else {}
    folder.update_summary(
        status, score=score if status == "finished" else {}, error=error, **counts
    )
    return folder


def discrete_score(value, episodes=4000):
    return {"return": value, "robust_return": 9.0, "nominal": 6.0, "episodes_to_solve": episodes}


def goal_score(validation, test):
    errors = {"train": 0.1, "validation": 0.3, "test": 0.4}
    splits = {"train": 0.05, "validation": validation, "test": test}
    return {**splits, "do_nothing": 0.14, "latent_error_rate": errors}


def rising_to(score, points=4, episodes=4000):
    rows = []
    for index in range(1, points + 1):
        done, left = episodes * index // points, (1 - index / points) ** 2
        row = {"iteration": index, "episodes": done, "env_steps": 10 * done, "wall_s": 2.0 * index}
        if "return" in score:
            row["score/return"] = score["return"] * (1 - left)
        else:
            row["score/do_nothing"] = 0.13
        for split, error in score.get("latent_error_rate", {}).items():
            if score[split] is not None:
                row[f"score/{split}"] = score[split] + 0.15 * left
                row[f"ler/{split}"] = error + left
        rows.append(row)
    return rows


def add_diagnostics(folder, domains=("train/0", "train/1", "test/0")):
    rng = np.random.default_rng(0)
    points = [{"x": x, "y": y, "domain": d} for d in domains for x, y in rng.normal(size=(8, 2))]
    sheet, film = io.BytesIO(), io.BytesIO()
    Image.new("RGB", (1152, 288), "teal").save(sheet, "PNG")
    first, second = (Image.new("RGB", (448, 64), colour) for colour in ("red", "blue"))
    first.save(film, "GIF", save_all=True, append_images=[second])
    files = {
        "tsne.csv": csv_bytes(points, ["x", "y", "domain"]),
        "reconstructions.png": sheet.getvalue(),
        "policy.gif": film.getvalue(),
    }
    write_atomically({folder.diagnostics_dir / name: files[name] for name in files})
