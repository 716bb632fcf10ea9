"""Write the page, and the files beside it."""

import base64
import errno
import re
from collections import Counter
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

import blockrl
from blockrl.envs.common.errors import InputError
from blockrl.platform.report import style, tables
from blockrl.platform.report.blocks import Animation, Block, Chart, printable
from blockrl.platform.report.contents import sections
from blockrl.platform.report.data.grouping import group_runs
from blockrl.platform.report.data.records import Record
from blockrl.platform.runs.files import write_atomically

_SHOWN_TYPES = {"svg": "image/svg+xml", "gif": "image/gif"}
_LINK_NAMES = {"pdf": "PDF", "svg": "SVG", "gif": "GIF", "csv": "CSV", "tex": "LaTeX"}


def write_page(records: list[Record], out: Path, names: Mapping[str, str], published: bool) -> None:
    """Write the report of these runs."""
    groups = group_runs(records, names, published=published)
    assets = _Assets(out.with_name(f"{out.stem}-files"))
    parts = [
        {"title": section.title, "blocks": [assets.add(block) for block in section.blocks]}
        for section in sections(records, groups)
    ]
    page = _template().render(
        name=out.stem,
        sections=parts,
        runs=len(records),
        settings=len(groups),
        statuses=Counter(record.status for record in records),
        smoke=sum(len(group.members) for group in groups if group.is_smoke),
        published=published,
        version=blockrl.__version__,
    )
    try:
        write_atomically({**assets.files, out: page.encode()})
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None


class _Assets:
    """Gives each block its files, under a name that is safe in any folder and in LaTeX."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[Path, bytes] = {}
        self._folder = folder
        self._stems: Counter[str] = Counter()

    def add(self, block: Block) -> dict[str, Any]:
        stem = "-".join(re.findall(r"[a-z0-9]+", block.title.lower()))[:120]
        self._stems[stem] += 1
        if self._stems[stem] > 1:
            stem += f"_{self._stems[stem]}"
        view: dict[str, Any] = {"block": block, "id": stem, "links": {}}
        for kind, content in _formats(block).items():
            if kind in _SHOWN_TYPES:
                encoded = base64.b64encode(content).decode()
                view["source"] = f"data:{_SHOWN_TYPES[kind]};base64,{encoded}"
            if kind in _LINK_NAMES:
                self.files[self._folder / f"{stem}.{kind}"] = content
                view["links"][_LINK_NAMES[kind]] = quote(
                    bytes(Path(self._folder.name, f"{stem}.{kind}"))
                )
        view["wide"] = isinstance(block, Chart) and block.inches[0] > style.COLUMN
        return view


def _formats(block: Block) -> dict[str, bytes]:
    if isinstance(block, Chart):
        points = {"csv": tables.as_csv(block.points)} if block.points else {}
        return style.render(block) | points
    if isinstance(block, Animation):
        return {"gif": block.gif}
    return {"csv": tables.as_csv(block), "tex": tables.as_latex(block)}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals.update(cell_text=tables.cell_text, numeric_columns=tables.numeric_columns)
    return environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
