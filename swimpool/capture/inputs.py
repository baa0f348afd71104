"""The `inputs` of a block: a pickled tuple that holds only built-in values.

It is `("columns", count, columns)` when every argument is plain. A column is then a list, or the
`(type code, shape, bytes)` of an array whose rows are the arguments. Otherwise it is
`("rows", count, pickles, keys)`, with one pickle of `(kwargs or None, *args)` for each call.
"""

import importlib
import io
import itertools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from swimpool.capture.pickling.files import stands_for_file
from swimpool.capture.pickling.steps import ATOMS, NUMBERS, PROTOCOL, array_type, is_numpy_number

MAX_PLAIN_CHARS = 256
MAX_PLAIN_ITEMS = 64  # in the tuples of one argument, at each level
MAX_PLAIN_DEPTH = 4
MAX_PLAIN_ROW_BYTES = 4096  # of an array

_PLAIN_TYPES = ATOMS | {tuple}


class Inputs(NamedTuple):
    calls: int
    columns: list[Any] | None  # lists and arrays
    rows: Sequence[bytes] = ()
    keys: Sequence[bytes] = ()

    def arguments(self, start: int, stop: int) -> list[tuple[Any, ...]]:
        """The arguments of a range of plain calls."""
        if not self.columns:
            return [()] * len(range(self.calls)[start:stop])
        return list(zip(*(items(column, start, stop) for column in self.columns), strict=True))


def items(column: Any, start: int, stop: int) -> list[Any]:
    if type(column) is list:
        return column[start:stop]
    if column.ndim == 1:
        return list(column[start:stop])
    return [row.copy() for row in column[start:stop]]


def are_plain(values: Sequence[Any]) -> bool:
    """Whether all values are small and immutable. For speed, no Python code runs per value."""
    max_items = MAX_PLAIN_ITEMS * len(values)
    for _ in range(MAX_PLAIN_DEPTH):
        kinds = set(map(type, values))
        if kinds <= NUMBERS:
            return True
        if not kinds <= _PLAIN_TYPES:
            return False
        for kind in kinds & {str, bytes}:
            if max(map(len, _only(kind, values, kinds))) > MAX_PLAIN_CHARS:
                return False
        tuples = _only(tuple, values, kinds)
        if sum(map(len, tuples)) > max_items:
            return False
        values = list(itertools.chain.from_iterable(tuples))
    return False


def _only(kind: type, values: Sequence[Any], kinds: set[type]) -> Sequence[Any]:
    if kind not in kinds:
        return ()
    if len(kinds) == 1:
        return values
    return list(itertools.compress(values, map(isinstance, values, itertools.repeat(kind))))


def as_column(values: Any) -> Any:
    """One argument of many calls as a plain column, or None if it is not plain."""
    if type(values) is range:
        return list(values)
    if type(values) is array_type():
        dtype = values.dtype
        is_plain = is_numpy_number(dtype.type) and dtype.isnative and dtype.metadata is None
        is_plain = is_plain and not stands_for_file(values)
        return values if is_plain and values[:1].nbytes <= MAX_PLAIN_ROW_BYTES else None
    kind = type(values[0])
    if is_numpy_number(kind) and len(set(map(type, values))) == 1:
        return importlib.import_module("numpy").array(values, kind)
    return list(values) if are_plain(values) else None


def pack_columns(calls: int, columns: Sequence[Any]) -> bytes:
    """Packs plain calls. Equal values give the same bytes in every process."""
    flat = [c if type(c) is list else (c.dtype.char, c.shape, c.tobytes()) for c in columns]
    file = io.BytesIO()
    pickler = pickle.Pickler(file, PROTOCOL)
    pickler.fast = True  # no memo, which would record which strings are the same object
    pickler.dump(("columns", calls, flat))
    return file.getvalue()


def pack_rows(rows: Sequence[bytes], keys: Sequence[bytes]) -> bytes:
    return pickle.dumps(("rows", len(rows), rows, keys), PROTOCOL)


def unpack(inputs: bytes) -> Inputs:
    layout, calls, *fields = pickle.loads(inputs)
    if layout == "rows":
        return Inputs(calls, None, *fields)
    if layout != "columns":
        raise ValueError(f"these inputs are laid out as {layout!r}, which needs a newer swimpool")
    return Inputs(calls, [c if type(c) is list else _array(*c) for c in fields[0]])


def _array(code: str, shape: tuple[int, ...], data: bytes) -> Any:
    return importlib.import_module("numpy").frombuffer(data, code).reshape(shape)
