"""The form of messages between a script, its peer and its workers, derived from their dataclasses.

These processes run the same code and trust each other, so nothing is checked or kept stable, as it
is in `p2p.codec`. A message is a pickle of built-in values only. That is quicker than pickling the
dataclasses, and keeps a user's subclass of `int` or `str` from reaching the peer.
"""

import enum
import functools
import operator
import pickle
import types
import typing
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

LARGE_BYTES = 64 << 10

Message: TypeAlias = list[bytes]  # the pickle, then its large fields, not copied
T = TypeVar("T")
_Convert: TypeAlias = Callable[[Any], Any]


class _Pieces(bytes):
    """A large field that is not joined yet. It is an empty `bytes`, so that pickle passes it on."""

    pieces: list[bytes | memoryview]


def joined(pieces: list[bytes | memoryview]) -> bytes:
    """A field for a message that is to be sent. If it is large, the socket does the joining."""
    if sum(map(len, pieces)) < LARGE_BYTES:
        return b"".join(pieces)
    field = _Pieces()
    field.pieces = pieces
    return field


def pieces_of(field: bytes) -> list[Any]:
    return field.pieces if isinstance(field, _Pieces) else [field]


class Packer(Generic[T]):
    """For a union of dataclasses.

    Fields may be bool, int, float, str, bytes, an IntEnum, a dataclass, `X | None`, or a tuple of
    any of these.
    """

    def __init__(self, union: Any, rare: Callable[[], Any] | None = None) -> None:
        """`rare` gives a further union. It is asked only when one of those messages turns up."""
        self._classes = self._usual = typing.get_args(union)
        self._rare = rare

    def pack(self, value: T) -> Message:
        if type(value) not in self._classes:
            self._add_rare()
        number = self._classes.index(type(value))
        large: list[Any] = []
        plain = number, _flattener(self._classes[number])(value)
        head = pickle.dumps(plain, 5, buffer_callback=large.append)
        return [head, *(buffer.raw().obj for buffer in large)] if large else [head]

    def unpack(self, message: Message) -> T:
        number, fields = pickle.loads(message[0], buffers=message[1:])
        if number >= len(self._classes):
            self._add_rare()
        value: T = _builder(self._classes[number])(fields)
        return value

    def _add_rare(self) -> None:
        self._classes = self._usual + typing.get_args(self._rare and self._rare())


def _set_aside_if_large(field: bytes) -> object:
    if type(field) is bytes and len(field) < LARGE_BYTES:
        return field
    if type(field) in (bytes, _Pieces):
        return pickle.PickleBuffer(field)
    return _set_aside_if_large(bytes(field))


def _same(value: object) -> object:
    return value


@functools.cache
def _flattener(shape: Any) -> _Convert:
    """Returns a function that turns a value of this type into built-in values."""
    if shape in (bool, int, float):
        return typing.cast(_Convert, shape)
    if shape in (str, bytes):
        return str.__str__ if shape is str else _set_aside_if_large
    if isinstance(shape, enum.EnumType):
        return int
    if typing.get_args(shape):
        return _item_by_item(shape, _flattener)
    fields = typing.get_type_hints(shape)
    parts = [_flattener(of) for of in fields.values()]
    if len(fields) < 2:  # then `attrgetter` returns no tuple
        return lambda record: [parts[0](getattr(record, name)) for name in fields]
    read = operator.attrgetter(*fields)
    return lambda record: [*map(operator.call, parts, read(record))]


@functools.cache
def _builder(shape: Any) -> _Convert:
    """Returns a function that undoes `_flattener`."""
    if shape in (bool, int, float, str, bytes):
        return _same
    if isinstance(shape, enum.EnumType):
        return {member.value: member for member in shape}.__getitem__  # type: ignore[var-annotated]
    if typing.get_args(shape):
        return _item_by_item(shape, _builder)
    parts = [_builder(of) for of in typing.get_type_hints(shape).values()]
    if all(part is _same for part in parts):
        return lambda values: shape(*values)
    return lambda values: shape(*map(operator.call, parts, values))


def _item_by_item(shape: Any, converter: Callable[[Any], _Convert]) -> _Convert:
    """Converts `X | None` or a tuple, given what makes the converters of its items."""
    args = typing.get_args(shape)
    first = converter(args[0])
    if types.NoneType in args:
        return lambda value: None if value is None else first(value)
    if Ellipsis in args:
        return lambda values: (*map(first, values),) if values else ()
    parts = [converter(arg) for arg in args]
    return lambda values: (*map(operator.call, parts, values),)
