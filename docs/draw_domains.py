"""Draw a goal image of each task in its domains, at true resolution, in both kinds of scene."""

from pathlib import Path

import gymnasium
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from blockrl.envs.goal.layout import DEFAULT_SIZE
from blockrl.envs.registry import ENVIRONMENTS

TILE, GAP, SPLIT_GAP, LEFT, TOP, MARGIN = 2 * DEFAULT_SIZE, 4, 18, 88, 40, 14
INK = (55, 62, 72)
# For each task, a seed whose goal shows it well, and three of its test domains.
ROWS = {
    "reach": (3, (0, 1, 7)),
    "door": (7, (1, 2, 3)),
    "push": (1, (1, 2, 3)),
    "pickup": (6, (0, 1, 2)),
}
HEADINGS = {"train": "Training", "validation": "Validation", "test": "Test: never trained on"}


def goal_image(task: str, domain: str, seed: int, scene: str | None) -> Image.Image:
    """Return a goal image, enlarged without smoothing."""
    env = gymnasium.make(f"blockrl/{ENVIRONMENTS[task].gymnasium_id}", domain=domain, scene=scene)
    pixels = env.reset(seed=seed)[0]["desired_goal"]
    return Image.fromarray(pixels).resize((TILE, TILE), Image.Resampling.NEAREST)


def draw(name: str, scene: str | None) -> None:
    """Write one picture."""
    width = LEFT + 8 * (TILE + GAP) + 2 * SPLIT_GAP + MARGIN
    sheet = Image.new("RGB", (width, TOP + len(ROWS) * (TILE + GAP) + MARGIN), "white")
    pen = ImageDraw.Draw(sheet)
    pen.font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 16)
    for row, (task, (seed, tests)) in enumerate(ROWS.items()):
        x, y = LEFT, TOP + row * (TILE + GAP)
        pen.text((x - 12, y + TILE / 2), task.title(), INK, anchor="rm")
        for split, indices in zip(HEADINGS, (range(3), range(2), tests), strict=True):
            if row == 0:
                pen.text((x, y - 11), HEADINGS[split], INK, anchor="ls")
            for index in indices:
                sheet.paste(goal_image(task, f"{split}/{index}", seed, scene), (x, y))
                x += TILE + GAP
            x += SPLIT_GAP
    sheet.save(Path(__file__).parent / "images" / name, optimize=True)


if __name__ == "__main__":
    draw("domains.png", None)
    draw("paper-scenes.png", "paper")
