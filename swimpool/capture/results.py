"""Results as bytes.

A body of values is a count and the sizes of its large items (four bytes each), a pickled list, and
those items. Values that could change or fail to load are pickled one by one inside the list.
"""

import io
import itertools
import pickle
import struct
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from swimpool.capture import stored
from swimpool.capture.limits import LARGE_BYTES, check_size
from swimpool.capture.pickling.steps import ATOMS, NUMBERS, PROTOCOL, Step, is_numpy_number
from swimpool.capture.pickling.values import dump_with_functions

PLAIN: frozenset[type] = NUMBERS
NUMBER_BYTES = 9
MAX_TUPLE_ITEMS = 64  # a longer tuple is quicker to pickle than to measure


@dataclass(frozen=True, slots=True)
class Failure:
    """Takes the place of a value: the call has failed, or its result cannot be unpickled."""

    error: BaseException


class NamesFunctions(Step):
    """A sealed value that names functions of the script, which only the script is sure to have."""


def seal(value: Any) -> tuple[object, int]:
    """A result as an item for `value_pieces` that no later call can change, and its size."""
    kind = type(value)
    if kind is bytes or (kind is str and value.isascii()):
        check_size(len(value), "result")
        return value, len(value)
    if kind is tuple and len(value) <= MAX_TUPLE_ITEMS and ATOMS.issuperset(map(type, value)):
        size = sum([NUMBER_BYTES if type(item) in PLAIN else len(item) for item in value])
        if size < LARGE_BYTES:
            return value, size
    if is_numpy_number(kind):
        return Step(stored.numpy_scalar, value.dtype.char, value.item()), 2 * NUMBER_BYTES
    try:
        data, functions = dump_with_functions(value)
    except Exception as error:
        error.add_note(
            f"The call returned, but its result (a {kind.__qualname__}) cannot be pickled. "
            "Return plain data, without open files, locks or generators."
        )
        raise
    check_size(len(data), "result")
    item = data if len(data) < LARGE_BYTES else pickle.PickleBuffer(data)
    return (NamesFunctions if functions else Step)(stored.unseal, item), len(data)


def value_pieces(items: list[Any]) -> list[bytes | memoryview]:
    """The body for these items, in pieces, so that the large items need not be copied."""
    chunks: list[bytes] = []
    large: list[pickle.PickleBuffer] = []
    sink = types.SimpleNamespace(write=chunks.append)
    pickle.Pickler(sink, PROTOCOL, buffer_callback=large.append).dump(items)
    views = [buffer.raw() for buffer in large]
    return [struct.pack(f">{len(views) + 1}I", len(views), *map(len, views)), *chunks, *views]


def unpack_values(body: bytes) -> tuple[list[Any], bool]:
    """The values, and whether any of them is a `Failure`."""
    file, large = open_values(body)
    reader = _Reader(file, buffers=large)
    reader.failures = []
    return reader.load(), bool(reader.failures)


def open_values(body: bytes) -> tuple[io.BytesIO, list[memoryview]]:
    """The pickled list, and the buffers that its unpickler needs."""
    (count,) = struct.unpack_from(">I", body)
    sizes = struct.unpack_from(f">{count}I", body, 4)
    edges = itertools.accumulate(sizes, initial=len(body) - sum(sizes))
    large = [memoryview(body)[start:stop] for start, stop in itertools.pairwise(edges)]
    file = io.BytesIO(body)
    file.seek(4 + 4 * count)
    return file, large


class _Reader(pickle.Unpickler):
    failures: list[Failure]

    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        rebuild, failures = super().find_class(module, name), self.failures

        def guarded(*arguments: object) -> Any:
            try:
                return rebuild(*arguments)
            except Exception as error:
                error.add_note("The call returned, but its result cannot be unpickled here.")
                failures.append(Failure(error))
                return failures[-1]

        return guarded
