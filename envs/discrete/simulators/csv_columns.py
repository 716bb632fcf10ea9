"""Read columns from a CSV file, however a person or a spreadsheet wrote it."""

import csv
import io
import math
import re
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.textfiles import read_text

MAX_ROWS = 500_000
MAX_BYTES = 32 << 20
_MAX_TITLE_LINES = 100
_DELIMITERS = ",;\t| "

# Either mark could group thousands here, or begin the decimals.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+))"
        rf"(?:[{mark}](?P<decimals>\d*))?(?P<exponent>[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_FLAGS = re.compile("done|end|final|termin|trunc|prob|^p$")
_PLAIN_SIGNS = str.maketrans("−–\u00a0\u202f\u2009", "--   ")


@dataclass(frozen=True)
class Sheet:
    """The cells below a header, by column, stripped of spaces."""

    path: Path
    delimiter: str
    lines: list[int]
    """Each row's line in the file."""
    columns: dict[str, list[str]]

    def error(self, row: int, text: str) -> InputError:
        """Return an error that names a row's line."""
        return _error(self.path, self.lines[row], text)

    def numbers(self, column: str) -> list[float | None]:
        """Return a column's finite numbers, with None for an empty cell."""
        cells = self.columns[column]
        # Reversed, so that each distinct cell keeps its first row.
        rows = {cell: row for row, cell in reversed(list(enumerate(cells))) if cell}
        rows = dict(sorted(rows.items(), key=lambda item: item[1]))
        readings = {cell: {mark: _number(cell, mark) for mark in ".,"} for cell in rows}
        for cell, by_mark in readings.items():
            if by_mark == {".": None, ",": None}:
                text = f"{column} is {reprlib.repr(cell)}. It must be a finite number."
                raise self.error(rows[cell], text)
        mark = self._decimal_mark(column, rows, readings)
        return [readings[cell][mark] if cell else None for cell in cells]

    def integers(self, column: str) -> list[int | None]:
        """Return a column's whole numbers, with None for an empty cell."""
        numbers = self.numbers(column)
        for row, number in enumerate(numbers):
            if number is not None and not number.is_integer():
                cell = self.columns[column][row]
                raise self.error(row, f"{column} is {cell}. It must be a whole number.")
        return [None if number is None else int(number) for number in numbers]

    def _decimal_mark(
        self, column: str, rows: dict[str, int], readings: dict[str, dict[str, float | None]]
    ) -> str:
        """Return the mark that the column's clear cases use."""
        only = {
            mark: next((cell for cell, read in readings.items() if read[other] is None), None)
            for mark, other in (".,", ",.")
        }
        if only["."] and only[","]:
            first, second = sorted((only["."], only[","]), key=rows.__getitem__)
            raise self.error(
                rows[second],
                f"{column} is {second}, but {first} on line {self.lines[rows[first]]}. "
                "Use one decimal mark throughout.",
            )
        if only["."] or only[","]:
            return "." if only["."] else ","
        for cell, row in rows.items():
            found = _AMBIGUOUS.fullmatch(cell.translate(_PLAIN_SIGNS).strip("()"))
            # Files with semicolons come from places where a point groups thousands.
            if found and (found[1] == "," or self.delimiter == ";"):
                raise self.error(
                    row,
                    f"{column} is {cell}, where {found[1]!r} may group thousands or mark decimals. "
                    f"Write {cell.replace(found[1], '')}, or else {cell}0.",
                )
        return "."


def read_sheet(
    path: Path,
    what: str,
    required: Sequence[str],
    optional: Sequence[str],
    measured: str,
    *,
    strict: bool,
) -> Sheet:
    """Return the named columns. Titles above the header, blank rows and other columns are skipped.

    Args:
        path: The file.
        what: What to call it in a message.
        required: Columns that it must have, with no empty cell.
        optional: Columns that it may have.
        measured: The column whose numbers may have decimals.
        strict: Refuse letters that depend on the code page, and a comma that may mark decimals.
    """
    text = read_text(path, what, MAX_BYTES, strict=strict)
    lines = io.StringIO(text, newline="").readlines()
    header_line, delimiter, header = _find_header(path, lines, required)
    body = "".join(lines[header_line:])
    if lines[header_line - 1].startswith("#"):  # numpy writes the header as it is given.
        first = next((line for line in lines[header_line:] if not line.startswith("#")), "")
        delimiter = next(
            (mark for mark in (delimiter, *_DELIMITERS) if mark in first.replace(", ", ",")),
            delimiter,
        )
    places = {}
    for name in (*required, *optional):
        if header.count(_key(name)) > 1:
            raise _error(path, header_line, f"there are two {name} columns. Delete one.")
        if _key(name) in header:
            places[name] = header.index(_key(name))

    sheet = Sheet(path, delimiter, [], {name: [] for name in places})
    rows = []
    for line, cells in _rows(path, body, delimiter, header_line):
        complete = all(places[name] < len(cells) and cells[places[name]] for name in required)
        if not complete and (not any(cells) or cells[0].startswith(("#", "```"))):
            continue
        if complete and all(_key(cells[places[name]]) == _key(name) for name in required):
            continue
        _check_width(path, line, cells, len(header), delimiter)
        rows.append(cells)
        cells = cells + [""] * (len(header) - len(cells))
        if not complete:
            empty = next(name for name in required if not cells[places[name]])
            raise _error(path, line, f"{empty} is empty. Fill it in, or delete the line.")
        if len(sheet.lines) == MAX_ROWS:
            raise InputError(f"The {what} {path} has more rows than the limit of {MAX_ROWS:,}.")
        sheet.lines.append(line)
        for name, place in places.items():
            sheet.columns[name].append(cells[place])
    if not sheet.lines:
        raise _error(path, header_line, "no rows follow this header. Add them below it.")
    if strict and delimiter == ",":
        _check_split_numbers(sheet, rows, header, places[measured], set(places.values()))
    return sheet


def _check_split_numbers(
    sheet: Sheet, rows: list[list[str]], header: list[str], place: int, read: set[int]
) -> None:
    """Refuse a decimal comma that may have put a number's decimals into the next column."""
    following = [cells[place + 1] if place + 1 < len(cells) else "" for cells in rows]
    narrowest, unread = min(map(len, rows)), place + 1 not in read
    pointed = any("." in cells[place] and not _AMBIGUOUS.fullmatch(cells[place]) for cells in rows)
    worded = any(cell and _number(cell, ".") is None for cell in following)
    own = pointed or _is_own_column("".join(header[place + 1 : place + 2]), following)
    for row, (cells, after) in enumerate(zip(rows, following, strict=True)):
        if re.fullmatch(r"[-+]?\d+,\d*[1-9]\d*", both := f"{cells[place]},{after}", re.ASCII):
            stray = worded or len(cells) > narrowest or after.startswith("0") or not own
            if cells[place] == "-0" or (unread and stray):
                raise sheet.error(
                    row,
                    f"{both} may be two cells, or one number. Write {both.replace(',', '.')}, or "
                    f"else delete the column that holds the {after}, which is not used.",
                )


def _is_own_column(name: str, cells: list[str]) -> bool:
    """Return whether cells cannot be decimals: they are named flags, row numbers, or no digits."""
    if not all(re.fullmatch(r"[0-9]{0,30}", cell) for cell in cells):
        return True
    if _FLAGS.search(name):
        return {*cells} <= {"0", "1", ""}
    numbers = sorted(int(cell) for cell in cells if cell)
    return numbers in (list(range(len(cells))), list(range(1, len(cells) + 1)))


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Return the header's line, its delimiter and its names."""
    nearest_line, fewest_missing = 1, list(required)
    for line, text in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for delimiter in _DELIMITERS:
            try:
                _, cells = next(
                    _rows(path, text.lstrip("# ") if delimiter == " " else text, delimiter, 0),
                    (0, []),
                )
            except InputError:
                continue
            names = [_key(cell) for cell in cells]
            while names and not cells[len(names) - 1]:
                names.pop()
            missing = [name for name in required if _key(name) not in names]
            if not missing:
                return line, delimiter, names
            if len(missing) < len(fewest_missing):
                nearest_line, fewest_missing = line, missing
    raise _error(
        path,
        nearest_line,
        f"there is no column named {' or '.join(fewest_missing)}. "
        f"The table needs a header such as {','.join(required)}.",
    )


def _rows(
    path: Path, text: str, delimiter: str, lines_before: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line, and its cells."""
    # Aligned columns put spaces between a closing quote and the delimiter.
    padding = rf"( +(?=[{delimiter}\r\n]|$))?" if delimiter != " " else r"( +(?=[\r\n]|$))?"
    text = re.sub(rf'(?<![^{delimiter} \r\n])("(?:[^"]|"")*+"){padding}', r"\1", text)
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = lines_before + 1
    try:
        for row in reader:
            yield line, [cell.strip().strip("\ufeff\u200b") for cell in row]
            line = lines_before + reader.line_num + 1
    except csv.Error as error:
        raise _error(path, line, f"this is not CSV ({error}). Check its quotes.") from None


def _check_width(path: Path, line: int, cells: list[str], width: int, delimiter: str) -> None:
    if any(cells[width:]):
        remedy = (
            "If a number has a decimal comma, use a point; if a label has a comma, quote it."
            if delimiter == ","
            else "Name every column in the header."
        )
        text = f"there are {len(cells)} cells, but the header has {width}. {remedy}"
        raise _error(path, line, text)


def _key(name: str) -> str:
    """Return a column's name with no case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _number(cell: str, mark: str) -> float | None:
    """Return what a cell means with this decimal mark, if that is a finite number."""
    cell = cell.translate(_PLAIN_SIGNS)
    if cell.startswith("(") and cell.endswith(")"):
        cell = f"-{cell[1:-1]}"
    found = _NUMBERS[mark].fullmatch(cell)
    if not found:
        return None
    whole = re.sub(r"[^-+\d]", "", found["whole"])
    try:
        number = float(f"{whole}.{found['decimals'] or ''}{found['exponent'] or ''}")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _error(path: Path, line: int, text: str) -> InputError:
    return InputError(f"{path}, line {line}: {text}")
