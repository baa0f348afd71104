"""The form of messages between a script, its peer and its workers, derived from their dataclasses.

These processes run the same code and trust each other, so nothing is checked or kept stable, as it
is in `p2p.codec`. That shortens a call's round trip.
"""

import dataclasses
import enum
import marshal
import types
import typing
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

LARGE_BYTES = 64 << 10

Message: TypeAlias = list[bytes]  # the marshalled value, then its large fields, not copied
T = TypeVar("T")
_Convert: TypeAlias = Callable[[Any, Message], Any]


class _Pieces:
    def __init__(self, pieces: list[bytes | memoryview], size_bytes: int) -> None:
        self.pieces, self._size_bytes = pieces, size_bytes

    def __len__(self) -> int:
        return self._size_bytes


def joined(pieces: list[bytes | memoryview]) -> bytes:
    """A field for a message that is to be sent. If it is large, the socket does the joining."""
    size_bytes = sum(map(len, pieces))
    if size_bytes < LARGE_BYTES:
        return b"".join(pieces)
    return typing.cast(bytes, _Pieces(pieces, size_bytes))


def pieces_of(field: bytes) -> list[Any]:
    return field.pieces if isinstance(field, _Pieces) else [field]


class Packer(Generic[T]):
    """For a union of dataclasses.

    Fields may be bool, int, float, str, bytes, an IntEnum, a dataclass, `X | None`, or a tuple of
    any of these. Each class gets its two functions written, as expressions, when it is first met.
    """

    def __init__(self, union: Any) -> None:
        self._classes = typing.get_args(union)
        self._flatteners: dict[type, _Convert] = {}
        self._builders: dict[int, _Convert] = {}

    def pack(self, value: T) -> Message:
        message = [b""]
        flatten = self._flatteners.get(type(value)) or self._flattener(type(value))
        message[0] = marshal.dumps(flatten(value, message))
        return message

    def unpack(self, message: Message) -> T:
        number, fields = marshal.loads(message[0])
        value: T = (self._builders.get(number) or self._builder(number))(fields, message)
        return value

    def _flattener(self, cls: type) -> _Convert:
        source = f"lambda v, message: ({self._classes.index(cls)}, {_flat(cls, 'v')})"
        self._flatteners[cls] = eval(source, {"set_aside": _set_aside})
        return self._flatteners[cls]

    def _builder(self, number: int) -> _Convert:
        names: dict[str, Any] = {}
        source = f"lambda v, message: {_built(self._classes[number], 'v', names)}"
        self._builders[number] = eval(source, names)
        return self._builders[number]


def _set_aside(field: bytes, message: Message) -> int:
    message.append(field)
    return len(message) - 1


def _flat(shape: Any, value: str) -> str:
    """An expression that turns `value` into built-in types. marshal takes no subclasses."""
    args = typing.get_args(shape)
    if shape is bytes:
        return f"({value} if len({value}) < {LARGE_BYTES} else set_aside({value}, message))"
    if shape is str:
        return f"str.__str__({value})"
    if types.NoneType in args:
        return f"(None if {value} is None else {_flat(args[0], value)})"
    if Ellipsis in args:
        return f"[{_flat(args[0], 'item')} for item in {value}]"
    if args:
        parts = [_flat(arg, f"{value}[{at}]") for at, arg in enumerate(args)]
    elif dataclasses.is_dataclass(shape):
        parts = [_flat(of, f"{value}.{name}") for name, of in _fields(shape).items()]
    else:
        return f"{'int' if issubclass(shape, enum.IntEnum) else shape.__name__}({value})"
    return _tuple(parts)


def _built(shape: Any, value: str, names: dict[str, Any]) -> str:
    """An expression that undoes `_flat`. What it refers to is added to `names`."""
    args = typing.get_args(shape)
    if shape is bytes:
        return f"({value} if type({value}) is bytes else message[{value}])"
    if shape in (bool, int, float, str):
        return value
    if types.NoneType in args:
        return f"(None if {value} is None else {_built(args[0], value, names)})"
    if Ellipsis in args:
        return f"tuple([{_built(args[0], 'item', names)} for item in {value}])"
    if isinstance(shape, enum.EnumType):
        names[name := f"enum{len(names)}"] = {member.value: member for member in shape}  # type: ignore[var-annotated]
        return f"{name}[{value}]"
    shapes = args or _fields(shape).values()
    parts = _tuple([_built(of, f"{value}[{at}]", names) for at, of in enumerate(shapes)])
    if args:
        return parts
    names[name := f"record{len(names)}"] = shape
    return name + parts


def _tuple(parts: list[str]) -> str:
    return f"({''.join(f'{part}, ' for part in parts)})"


def _fields(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}
