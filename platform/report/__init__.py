"""Runs and sweeps as one offline page, with its figures and tables as files beside it."""

from collections.abc import Mapping
from pathlib import Path

from blockrl.envs.common.errors import InputError


def write_report(
    paths: list[Path], out: Path, *, names: Mapping[str, str] | None = None, published: bool = True
) -> None:
    """Report on runs, sweeps and folders of them. Nothing that a run names is imported or run.

    Figures and tables go to a folder beside `out`: for `report.html`, `report-files/`.

    Args:
        paths: Folders.
        out: The page.
        names: What to call methods, by their `algo.name` or their usual name in a report.
        published: Show the papers' own figures.
    """
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"--out must name an HTML file, such as report.html; got {out}.")
    from blockrl.platform.report.data.discovery import read_records

    records = read_records(paths)
    from blockrl.platform.report.page import write_page  # Its libraries take seconds to load.

    write_page(records, out, names or {}, published)
