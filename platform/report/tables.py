"""A table as text to read, as CSV and as LaTeX."""

import math
import unicodedata
from typing import Any

from blockrl.platform.report.blocks import Cell, Table, printable
from blockrl.platform.report.data.estimates import Estimate
from blockrl.platform.runs.files import csv_bytes

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    # After `\\` or a rule, a bare bracket or star would be read as an argument.
    **{mark: f"{{{mark}}}" for mark in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "−": "$-$",
    "∞": r"$\infty$",
    "η": r"$\eta$",
    "–": "--",
    "…": r"\ldots{}",
}
_LAST_LATIN = "ÿ"


def cell_text(cell: Cell) -> tuple[str, str]:
    """Return a cell as a reader sees it, and its interval apart."""
    if isinstance(cell, str):
        return printable(cell), ""
    if not isinstance(cell, Estimate):
        return _rounded(cell), ""
    value = _rounded(cell.value)
    if math.isnan(cell.low):
        return value, ""
    if cell.symmetric:
        return value, f"± {_rounded(cell.high - cell.value, like=cell.value)}"
    return value, f"[{_rounded(cell.low, like=cell.value)}, {_rounded(cell.high, like=cell.value)}]"


def numeric_columns(table: Table) -> set[str]:
    """Return the columns that are set flush right."""
    cells = (item for row in table.rows for item in row.items())
    return {name for name, cell in cells if isinstance(cell, int | float | Estimate)}


def as_csv(table: Table) -> bytes:
    """Return the table unrounded, with the ends of each interval in columns of their own."""
    rows: list[dict[str, Any]] = [{} for _ in table.rows]
    columns: list[str] = []
    for name in table.columns:
        estimated = any(isinstance(row.get(name), Estimate) for row in table.rows)
        names = [name, f"{name} low", f"{name} high"] if estimated else [name]
        columns += names
        for row, source in zip(rows, table.rows, strict=True):
            cell = source.get(name)
            parts = (cell.value, cell.low, cell.high) if isinstance(cell, Estimate) else (cell,)
            row.update(zip(names, map(_exact, parts), strict=False))
    return csv_bytes(rows, columns)


def as_latex(table: Table) -> bytes:
    """Return a `tabular` that needs only booktabs, with the caption in a comment."""
    columns, numeric = table.columns, numeric_columns(table)

    def line(cells: list[Cell]) -> str:
        return " & ".join(_escaped(" ".join(cell_text(cell)).strip()) for cell in cells) + r" \\"

    alignment = "".join("r" if name in numeric else "l" for name in columns)
    lines = [
        f"% {_escaped(printable(f'{table.title}. {table.caption}'))}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line(list(columns)),
        r"\midrule",
        *(line([row.get(name) for name in columns]) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "".join(f"{text}\n" for text in lines).encode()


def _rounded(value: float | None, like: float | None = None) -> str:
    if value is None or math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞"
    size = abs(value if like is None else like)
    decimals = 0 if isinstance(value, int) or size >= 100 else 2 if size >= 1 else 3
    return f"{value:z,.{decimals}f}".replace("-", "−")


def _exact(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return printable(cell)
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _escaped(text: str) -> str:
    """pdfLaTeX stops at a letter that it has no glyph for, so those go in as their code."""
    return "".join(
        _LATEX.get(c, c if c.isascii() or _has_glyph(c) else f"U+{ord(c):04X}") for c in text
    )


def _has_glyph(letter: str) -> bool:
    return unicodedata.normalize("NFD", letter)[0].isascii() and letter <= _LAST_LATIN
