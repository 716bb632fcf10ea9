"""What a run shows of itself: scores as it goes, t-SNE, reconstructions, and the policy at work."""

import csv
import io

import numpy as np
from PIL import Image

from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.goal.evaluation.scoring import (
    Evaluation,
    Latents,
    columns,
    evaluate_domains,
    random_distance,
)
from blockrl.algorithms.goal.evaluation.video import tile
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers
from blockrl.algorithms.goal.trainer import Representation
from blockrl.envs.goal.contract import SPLITS, Frames, GoalTaskSpec

_STATES_AN_EPISODE = 8
_TSNE_STATES = 64
_RECONSTRUCTED = 12
_GIF_FRAMES = 17
_SMALL = 64


def monitor(workers: GoalWorkers) -> Metrics:
    """Score the policy briefly, and draw the pictures, in the epochs where that is due."""
    settings, done = workers.settings, workers.progress.iteration + 1
    drawing = settings.diagnostics_every and done % settings.diagnostics_every == 0
    if done % settings.eval_every and not drawing:
        return {}
    found = evaluate_domains(workers, settings.progress_episodes, progress_states(workers))
    if drawing:
        _draw(workers, found)
    return columns(found.score)


def score_columns(workers: GoalWorkers) -> Metrics:
    """Score the policy briefly."""
    return columns(
        evaluate_domains(
            workers, workers.settings.progress_episodes, progress_states(workers)
        ).score
    )


def progress_states(workers: GoalWorkers) -> int:
    """Return the number of states behind the latent error rates of `progress.csv`."""
    return int(
        min(workers.settings.ler_states, _STATES_AN_EPISODE * workers.settings.progress_episodes)
    )


def final_score(workers: GoalWorkers) -> Score:
    """Score the policy in full, and leave the last pictures."""
    settings = workers.settings
    drawing = settings.diagnostics_every > 0
    found = evaluate_domains(workers, settings.eval_episodes, settings.ler_states, film=drawing)
    if drawing:
        _draw(workers, found)
        workers.files["policy.gif"] = _gif(tile(found.films))
    return found.score | {"random": random_distance(workers, settings.eval_episodes)}


def _draw(workers: GoalWorkers, found: Evaluation) -> None:
    workers.files.update(tsne_files(found.latents, workers.task_spec))
    if (rows := workers.learn(Representation.reconstructions, _RECONSTRUCTED)) is not None:
        workers.files["reconstructions.png"] = sheet(rows)


def sheet(rows: Frames) -> bytes:
    """Return rows of frames as one PNG. Small ones are shown at twice the size."""
    zoom = 2 if rows.shape[3] <= _SMALL else 1
    pixels = np.concatenate([np.concatenate(list(row), axis=1) for row in rows])
    file = io.BytesIO()
    Image.fromarray(pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)).save(file, "PNG")
    return file.getvalue()


def tsne_files(latents: dict[str, Latents], task_spec: GoalTaskSpec) -> dict[str, bytes]:
    """Return a t-SNE map of two training domains and an unseen one, as a table and a picture."""
    # Imported here: they take seconds, and runners and learners never need them.
    from matplotlib.figure import Figure

    split_of = {name: split for split in SPLITS for name in task_spec.domains.get(split, ())}
    unseen = task_spec.domains.get("test") or task_spec.domains.get("validation", ())
    names = [*task_spec.domains["train"][:2], *unseen[:1]]
    points = _tsne(np.concatenate([latents[name][:_TSNE_STATES] for name in names]))

    table, picture = io.StringIO(), io.BytesIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["x", "y", "domain", "split"])
    figure = Figure(figsize=(4, 4))
    axes = figure.add_axes((0.02, 0.1, 0.96, 0.88), xticks=[], yticks=[])
    for name, part, marker in zip(names, np.split(points, len(names)), "o+x", strict=False):
        writer.writerows([f"{x:.4g}", f"{y:.4g}", name, split_of[name]] for x, y in part)
        axes.plot(*part.T, marker, fillstyle="none", label=name)
    figure.legend(loc="lower center", ncols=len(names), frameon=False)
    figure.savefig(picture, format="png")
    return {"tsne.csv": table.getvalue().encode(), "tsne.png": picture.getvalue()}


def _tsne(latents: Latents) -> Latents:
    from sklearn.manifold import TSNE

    perplexity = min(30.0, len(latents) / 3)
    # A random start: that from principal components divides by zero on a collapsed code.
    tsne = TSNE(perplexity=perplexity, max_iter=500, init="random", method="exact", random_state=0)
    return np.asarray(tsne.fit_transform(latents))


def _gif(video: Frames) -> bytes:
    steps = np.linspace(0, len(video) - 1, min(len(video), _GIF_FRAMES)).round().astype(int)
    # One palette for all frames, so that a frame stores only the pixels that changed.
    palette = Image.fromarray(video[0]).quantize(255, Image.Quantize.FASTOCTREE)
    first, *rest = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in video[steps]
    )
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=150, loop=0)
    return file.getvalue()
