"""Write docs/results.md, its figures and the README's table: python results/publish.py"""

import re
from pathlib import Path

import discrete_tables
import figures
import goal_tables
import pandas as pd
import table
from cells import MARKS, markdown

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"
README = HERE.parent / "README.md"
FIRST_TUNING_SEED = 100


def reported(file: Path = table.TABLE) -> pd.DataFrame:
    """Return the rows of the seeds that nothing was tuned on."""
    return table.read(file).query(f"seed < {FIRST_TUNING_SEED}")


def page() -> str:
    """Return the page: `page.md`, with its tables filled in."""
    every, runs, shifts = table.read(), reported(), reported(table.SHIFTS)
    if unknown := set(runs["processor"]) - MARKS.keys():
        raise SystemExit(f"Add {unknown.pop()!r} to MARKS in cells.py, and to page.md.")
    tables = {
        "our_scenes": goal_tables.our_scenes(runs),
        "papers_scenes": goal_tables.papers_scenes(runs),
        "more_on_reach": goal_tables.more_on_reach(runs),
        "successes": goal_tables.successes(runs),
        "from_states": goal_tables.from_states(runs),
        "harder": goal_tables.shares(runs, goal_tables.HARDER),
        "logged": goal_tables.shares(runs, goal_tables.LOGGED),
        "under_shifts": goal_tables.under_shifts(shifts),
        "ablations": goal_tables.ablations(runs, shifts),
        "lock": discrete_tables.lock(runs),
        "lock_grid": discrete_tables.lock_grid(runs),
        "lava": discrete_tables.lava(runs),
        "beyond": discrete_tables.beyond(runs),
    }
    filled = {name: markdown(list(rows)) for name, rows in tables.items()}
    template = (HERE / "page.md").read_text(encoding="utf-8")
    return template.format(**filled, runs=len(every), hours=f"{every['cpu_s'].sum() / 3600:.0f}")


def readme() -> str:
    """Return the README, with its table of results made anew."""
    rows = list(goal_tables.headline(reported(), reported(table.SHIFTS)))
    return re.sub(r"\| Task \|.*\n(\|.*\n)+", markdown(rows) + "\n", README.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    README.write_text(readme(), encoding="utf-8")
    for name, svg in figures.svgs(reported()).items():
        (PAGE.parent / "images" / f"{name}.svg").write_bytes(svg)
