"""The form of messages between a script, its peer and its workers, derived from their dataclasses.

These processes run the same code and trust each other, so nothing is checked or kept stable, as it
is in `p2p.codec`. A message is a pickle of built-in values only. That is quicker than pickling the
dataclasses, and keeps a user's subclass of `int` or `str` from reaching the peer.
"""

import enum
import functools
import pickle
import types
import typing
from collections.abc import Callable, Iterable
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


@functools.cache
def _flattener(cls: Any) -> _Convert:
    """Turns a message into built-in values. It is compiled, since every call takes several."""
    names = {"text": str.__str__, "set_aside": _set_aside_if_large}
    return typing.cast(_Convert, eval(f"lambda x: {_flattening(cls, 'x')}", names))


@functools.cache
def _builder(cls: Any) -> _Convert:
    """Undoes `_flattener`."""
    names: dict[str, Any] = {}
    return typing.cast(_Convert, eval(f"lambda x: {_building(names, cls, 'x')}", names))


def _flattening(shape: Any, value: str) -> str:
    if shape in (bool, int, float):
        return f"{shape.__name__}({value})"
    if shape is str:
        return f"text({value})"
    if shape is bytes:
        is_small = f"type({value}) is bytes and len({value}) < {LARGE_BYTES}"
        return f"({value} if {is_small} else set_aside({value}))"
    if isinstance(shape, enum.EnumType):
        return f"int({value})"
    if typing.get_args(shape):
        return _item_by_item(shape, value, _flattening)
    fields = typing.get_type_hints(shape).items()
    return _tuple_of(_flattening(of, f"{value}.{name}") for name, of in fields)


def _building(names: dict[str, Any], shape: Any, value: str) -> str:
    """Adds what the expression refers to to `names`."""
    if shape in (bool, int, float, str, bytes):
        return value
    if typing.get_args(shape):
        return _item_by_item(shape, value, functools.partial(_building, names))
    name = f"kind{len(names)}"
    if isinstance(shape, enum.EnumType):
        names[name] = {member.value: member for member in shape}  # type: ignore[var-annotated]
        return f"{name}[{value}]"
    names[name] = shape
    fields = enumerate(typing.get_type_hints(shape).values())
    return name + _tuple_of(_building(names, of, f"{value}[{at}]") for at, of in fields)


def _item_by_item(shape: Any, value: str, convert: Callable[[Any, str], str]) -> str:
    """For `X | None` or a tuple."""
    args = typing.get_args(shape)
    if types.NoneType in args:
        return f"(None if {value} is None else {convert(args[0], value)})"
    if Ellipsis in args:
        return f"((*[{convert(args[0], 'x')} for x in {value}],) if {value} else ())"
    return _tuple_of(convert(arg, f"{value}[{at}]") for at, arg in enumerate(args))


def _tuple_of(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
