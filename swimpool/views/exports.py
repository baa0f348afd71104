"""Calls as lines of text, of JSON or of CSV."""

import csv
import dataclasses
import enum
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

from swimpool.capture.standins import StandIn, contents
from swimpool.views.calls import Call
from swimpool.views.text import one_line, printable

MAX_DEPTH = 100
MAX_COLUMNS = 256  # beyond this, a result's fields share one cell
FORMULA_STARTS = ("=", "+", "-", "@")
_AS_THEY_ARE = frozenset({int, str, bool, type(None)})


def write_text(calls: Iterable[Call], file: TextIO) -> None:
    for call in calls:
        words = [*map(_shown, call.args), *(f"{k}={_shown(v)}" for k, v in call.kwargs.items())]
        file.write(one_line(f"{call.function}({', '.join(words)}) = {_shown(call.result)}") + "\n")


def write_jsonl(calls: Iterable[Call], file: TextIO) -> None:
    for call in calls:
        row = {
            "function": call.function,
            "args": [plain(value) for value in call.args],
            "kwargs": {key: plain(value) for key, value in call.kwargs.items()},
            "result": plain(call.result),
        }
        file.write(json.dumps(row) + "\n")


def write_csv(calls: Callable[[], Iterable[Call]], file: TextIO) -> None:
    """Goes through the calls twice, the first time for the header."""
    columns, spread = _columns(calls(), spread=True), True
    if columns is None:
        columns, spread = _columns(calls(), spread=False) or [], False
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    for call in calls():
        cells = _cells(call, spread)
        writer.writerow([_cell(cells.get(column)) for column in columns])


def plain(value: Any, around: tuple[int, ...] = ()) -> Any:
    """What JSON can hold of a value. The rest becomes text."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if id(value) in around or len(around) > MAX_DEPTH:
        return "..."
    around += (id(value),)
    if (fields := _fields(value)) is not None:
        return {_key(key, fields): plain(item, around) for key, item in fields.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, around) for item in value]
    if isinstance(value, StandIn):
        parts, named = contents(value)
        return (
            _shown(value)
            if len(parts) == 1 and not named
            else plain(parts + [named] * bool(named), around)
        )
    if isinstance(value, type | enum.Enum | BaseException):
        return _shown(value)
    if callable(getattr(type(value), "to_dict", None)):  # a table, whose text leaves rows out
        return plain(value.to_dict(), around)
    items = value.tolist() if callable(getattr(type(value), "tolist", None)) else value
    if type(items) is not type(value):  # an array, or a number of NumPy's
        return plain(items, around)
    return _shown(value) if _has_no_repr(value) else str(value)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if type(value) in _AS_THEY_ARE or type(value) is float:
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, StandIn):
        parts, named = contents(value)
        return None if parts else named
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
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
    named = [(f"arg{number}", value) for number, value in enumerate(call.args, 1)]
    named += [(f"kwarg.{key}", value) for key, value in call.kwargs.items()]
    for name, value in (*named, ("result", call.result)):
        if spread and (fields := _fields(value)):
            cells |= {f"{name}.{_key(key, fields)}": item for key, item in fields.items()}
        else:
            cells[name] = value
    return cells


def _columns(calls: Iterable[Call], *, spread: bool) -> list[str] | None:
    """None if spreading makes too many."""
    found = dict.fromkeys(["function"])
    for call in calls:
        found.update(dict.fromkeys(_cells(call, spread)))
        if spread and len(found) > MAX_COLUMNS:
            return None
    return sorted(found, key=lambda name: "fakr".index(name[0]))  # function, arg, kwarg, result


def _cell(value: Any) -> object:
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
