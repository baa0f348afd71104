"""Calls as lines of text, of JSON or of CSV."""

import csv
import dataclasses
import enum
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

from swimpool.capture.viewer import StandIn, Unreadable, contents
from swimpool.text import one_line, printable
from swimpool.views.calls import Call

MAX_DEPTH = 100
MAX_COLUMNS = 256  # beyond this, a result's fields share one cell
BATCH_CHARS = 32 << 10
FORMULA_STARTS = ("=", "+", "-", "@")
_AS_THEY_ARE = frozenset({int, str, bool, type(None)})
_ATOMS = _AS_THEY_ARE | {float}
_NO_TEXT = _ATOMS - {str}


def write_text(calls: Iterable[Call], file: TextIO, *, ids: bool = False) -> None:
    def line(call: Call) -> str:
        words = [*map(_shown, call.args), *(f"{k}={_shown(v)}" for k, v in call.kwargs.items())]
        text = f"{call.function}({', '.join(words)}) = {_shown(call.result)}"
        return f"{call.id}  " * ids + one_line(text) + "\n"

    _write(map(line, calls), file)


def write_jsonl(calls: Iterable[Call], file: TextIO, *, ids: bool = False) -> None:
    def line(call: Call) -> str:
        row = {
            "function": call.function,
            "args": [*map(plain, call.args)],
            "kwargs": call.kwargs and plain(call.kwargs),
            "result": plain(call.result),
        }
        return json.dumps({"id": call.id, **row} if ids else row) + "\n"

    _write(map(line, calls), file)


def write_csv(calls: Callable[[], Iterable[Call]], file: TextIO, *, ids: bool = False) -> None:
    """Goes through the calls twice, the first time for the header."""
    columns, spread = _columns(calls(), spread=True), True
    if columns is None:
        columns, spread = _columns(calls(), spread=False) or [], False
    line = csv.writer(_Echo(), lineterminator="\n").writerow

    def row_of(call: Call) -> Iterable[Any]:
        cells = map(_cells(call, spread).get, columns)
        return (call.id, *cells) if ids else cells

    rows = itertools.chain([["id"] * ids + columns], map(row_of, calls()))
    _write((line(map(_cell, row)) for row in rows), file)


class _Echo:
    """Makes a CSV writer return its line."""

    write = staticmethod(str)


def _write(lines: Iterable[str], file: TextIO) -> None:
    """In batches, since clusters often set PYTHONUNBUFFERED."""
    batch, chars = [], 0
    for line in lines:
        batch.append(line)
        chars += len(line)
        if chars >= BATCH_CHARS:
            file.write("".join(batch))
            batch, chars = [], 0
    file.write("".join(batch))


def plain(value: Any, around: tuple[int, ...] = ()) -> Any:
    """What JSON can hold of a value. The rest becomes text."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if id(value) in around or len(around) > MAX_DEPTH:
        return "..."
    try:
        return _taken_apart(value, (*around, id(value)))
    except Exception:  # it ran a library's code, and one odd value must not end an export
        return _shown(value)


def _taken_apart(value: Any, around: tuple[int, ...]) -> Any:
    if (fields := _fields(value)) is not None:
        return {_key(key, fields): plain(item, around) for key, item in fields.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, around) for item in value]
    if isinstance(value, type | enum.Enum | BaseException | Unreadable):
        return _shown(value)
    if isinstance(value, StandIn):
        parts, named = contents(value)
        if len(parts) == 1 and not named:  # such as an enum's member
            return _shown(value)
        return plain(parts + [named] * bool(named), around)
    if callable(getattr(type(value), "to_dict", None)):  # a table, whose text leaves rows out
        return plain(value.to_dict(), around)
    items = value.tolist() if callable(getattr(type(value), "tolist", None)) else value
    if type(items) is not type(value):  # an array, or a number of NumPy's
        return plain(items, around)
    return _shown(value) if _has_no_repr(value) else str(value)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if type(value) in _ATOMS or type(value) is Unreadable:
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, StandIn):
        parts, named = contents(value)
        return None if parts else named
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if _has_no_repr(value) or type(value).__name__ == "SimpleNamespace":
        return getattr(value, "__dict__", None) or None
    return None


def _has_no_repr(value: Any) -> bool:
    method: object = type(value).__repr__
    return method is object.__repr__


def _key(key: object, fields: Mapping[Any, Any]) -> str:
    if isinstance(key, str):
        return key
    text = str(key)
    return f"{text} ({type(key).__name__})" if text in fields else text


def _shown(value: object) -> str:
    try:
        text = repr(value)
    except Exception:  # a library's object may not expect a stand-in among its parts
        return f"<{type(value).__name__}>"
    return " ".join(line.strip() for line in text.splitlines())


def _cells(call: Call, spread: bool) -> dict[str, Any]:
    cells: dict[str, Any] = {"function": call.function}
    for number, value in enumerate(call.args, 1):
        cells[f"arg{number}"] = value
    for key, value in call.kwargs.items():
        cells[f"kwarg.{key}"] = value
    cells["result"] = call.result
    if spread and not _ATOMS.issuperset(map(type, cells.values())):
        whole, cells = cells, {}
        for name, value in whole.items():
            if fields := _fields(value):
                cells |= {f"{name}.{_key(key, fields)}": item for key, item in fields.items()}
            else:
                cells[name] = value
    return cells


def _columns(calls: Iterable[Call], *, spread: bool) -> list[str] | None:
    """None if spreading makes too many."""
    found = dict.fromkeys(["function"])
    for call in calls:
        if not (names := _cells(call, spread).keys()) <= found.keys():
            found.update(dict.fromkeys(names))
            if spread and len(found) > MAX_COLUMNS:
                return None
    return sorted(found, key=lambda name: "fakr".index(name[0]))  # function, arg, kwarg, result


def _cell(value: Any) -> object:
    if type(value) in _NO_TEXT:
        return value
    if isinstance(value, float):
        return float(value)
    value = plain(value)
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # The quote is how a spreadsheet is told that this is text, and not a formula.
    return "'" + text if text.lstrip().startswith(FORMULA_STARTS) else text
