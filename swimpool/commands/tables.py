"""Reads the rows of a CSV or TSV table, as spreadsheets save them. Every cell stays text."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from swimpool.process import say
from swimpool.text import counted, one_line

BLANKS = " \t\f\v\ufeff\u00a0\u200b"  # files that were joined have marks in the middle
DELIMITERS = "\t,;|"
MAX_TITLE_ROWS = 20  # above the header
MAX_NAMED = 30

Row = tuple[int, list[str]]  # the line on which it begins, and its cells
Used = tuple[int, dict[str, str]]  # the same, with the template's cells by their columns

_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?\.?\d")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*\d,\d+([eE][-+]?\d+)?")


def read_table(
    text: str, name: str, columns: Sequence[str], variables: Collection[str]
) -> list[Used]:
    """The cells of those columns. The header is the first row that has them all."""
    if bad := _NOT_UTF8.search(text):
        line = len(text[: bad.end()].splitlines())
        raise ValueError(f"line {line} of {name} is not UTF-8. Save it as CSV UTF-8.")
    if not text.strip(BLANKS + "\r\n"):
        return []
    lines = io.StringIO(text, newline=None).readlines()
    delimiter, skipped = _find_header(lines, name, columns)
    rows = itertools.islice(_rows(lines, delimiter, name), skipped, None)
    line, header = next(rows)
    names = list(map(_normal, header))
    _check_header(names, name, columns, variables)
    if skipped > text.lower().startswith(("sep=", '"sep=')):
        say(f"the header of {one_line(name)} is on line {line}; what is above it is left out")
    places = {column: names.index(_normal(column)) for column in columns}
    width = max(at for at, each in enumerate(names, 1) if each)
    found: list[Used] = []
    for line, cells in rows:
        where = f"line {line} of {name}"
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"{where} has {counted(len(cells), 'cell')}, but the header has {width}. Delete "
                f"the line if it is no row, and put quotes around a cell that holds {delimiter!r}."
            )
        if cells[:width] == header[:width]:
            raise ValueError(f"{where} repeats the header. Delete it.")
        found.append((line, {column: cells[at] for column, at in places.items()}))
    for line, doubt in _doubts(found, columns):
        say(one_line(f"warning: line {line} of {name} has {doubt}"))
    return found


def _doubts(rows: list[Used], columns: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The first case of each kind of cell that was probably not meant as it stands."""
    cells = [(line, column, row[column]) for line, row in rows for column in columns]
    for line, column, _ in itertools.islice((c for c in cells if not c[2]), 1):
        yield line, f"nothing in the column {column}, so its command gets an empty word."
    for line, _, cell in itertools.islice((c for c in cells if _DECIMAL_COMMA.fullmatch(c[2])), 1):
        advice = "If that is a number, most programs need it with a decimal point and no commas."
        yield line, f"{cell}, which the command gets with its comma. {advice}"
    for column in columns if len(rows) > 2 else ():
        odd = [(line, row[column]) for line, row in rows if not _NUMBER.match(row[column])]
        if len(odd) == 1 and odd[0][1] and odd[0][0] in (rows[0][0], rows[-1][0]):
            advice = "If it is a row of units or totals, delete it."
            yield odd[0][0], f"{odd[0][1][:40]!r} among the numbers of {column}. {advice}"
            break


def _find_header(lines: list[str], name: str, columns: Sequence[str]) -> tuple[str, int]:
    """The delimiter, and how many rows are above the header."""
    tops = [
        (delimiter, at, list(map(_normal, cells)))
        for delimiter in DELIMITERS
        for at, (_, cells) in enumerate(_first_rows(lines, delimiter, name))
    ]
    wanted = set(map(_normal, columns))
    lower = {column.lower() for column in wanted}

    def likeness(top: tuple[str, int, list[str]]) -> tuple[int, ...]:
        """Near misses count, so that an error lists the header and not a title."""
        _, at, names = top
        near = len(lower & {each.lower() for each in names})
        is_wide = not near and sum(map(bool, names)) > 1
        return len(wanted & {*names}), near, is_wide, -at, len(names)

    delimiter, at, names = max(tops, key=likeness, default=("", 0, []))
    for column in columns:
        if _normal(column) not in names:
            listed = ", ".join(repr(each[:40]) for each in names[:MAX_NAMED])
            raise ValueError(
                f"{name} has no column {column!r}. Its header is {listed}. If the braces are meant "
                f"for the command, double them: {{{{{column}}}}}."
            )
    return delimiter, at


def _first_rows(lines: list[str], delimiter: str, name: str) -> list[Row]:
    rows = _rows(lines, delimiter, name, strict=False)
    return list(itertools.islice(rows, MAX_TITLE_ROWS + 1))


def _check_header(
    names: list[str], name: str, columns: Sequence[str], variables: Collection[str]
) -> None:
    for column in columns:
        if names.count(_normal(column)) > 1:
            raise ValueError(f"{name} has several columns named {column!r}. Rename all but one.")
    for variable in sorted(set(variables) & set(names)):
        raise ValueError(
            f"the template has ${{{variable}}}, which is a variable of the shell. Write "
            f"{{{variable}}} for the column of {name}, or ${variable} for the variable."
        )


def _rows(lines: list[str], delimiter: str, name: str, *, strict: bool = True) -> Iterator[Row]:
    """Without the empty ones. Blanks around a cell count only inside its quotes."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    done = 0
    try:
        for cells in reader:
            source = "".join(lines[done : reader.line_num])
            cells = [c if _is_quoted(c, source) else c.strip(BLANKS) for c in cells]
            if any(cells):
                yield done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        if strict:
            raise ValueError(
                f"the row on line {done + 1} of {name} cannot be read ({error}). A cell that "
                'begins with a quote must end with one, and a quote inside it is written "".'
            ) from None


def _is_quoted(cell: str, source: str) -> bool:
    return '"' + cell.replace('"', '""') + '"' in source


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.strip(BLANKS).split()))
