"""The CBOR form of messages and records, derived from their dataclasses.

A dataclass is the array of its fields. Where a type is a union of dataclasses, the array starts
with the class's name. A field with a default may be missing from the end, which is how a stored
record gains fields without a new format version.
"""

import dataclasses
import enum
import functools
import itertools
import operator
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import cbor2

from swimpool.p2p.wire import Malformed

MAX_DEPTH = 16
LARGE_BYTES = 64 << 10  # longer byte strings bypass cbor2, which would copy them three times
_SURROGATE_TEXT_TAG = 273  # text that is not valid UTF-8, as a file name or a traceback may be
_BYTE_STRING, _ARRAY = 2, 4  # major types

T = TypeVar("T")
_Convert = Callable[[Any], Any]
_SCALARS = (bool, int, float, str, bytes)


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class _Large:
    data: bytes


class _Cases(dict[Any, _Convert]):
    """The converters for a union. Most processes need few of them, so each is made when met."""

    def __init__(self, classes: dict[Any, Any], make: Callable[[Any], _Convert]) -> None:
        self._classes, self._make = classes, make

    def __missing__(self, key: Any) -> _Convert:
        convert = self[key] = self._make(self._classes[key])
        return convert


class Codec(Generic[T]):
    """Encodes and decodes one type, usually a union of frozen dataclasses.

    Fields may be bool, int, float, str, bytes, an IntEnum, a dataclass, a union of dataclasses,
    `X | None`, or a tuple of any of these.
    """

    def __init__(self, shape: Any) -> None:
        self._flatten = _flattener(shape) or (lambda value: value)
        self._build = _builder(shape)

    def encode(self, value: T) -> bytes:
        return b"".join(self.pieces(value))

    def pieces(self, value: T) -> list[bytes]:
        """The encoding in pieces, among which are the value's large fields, not copied."""
        plain = self._flatten(value)
        try:
            return [cbor2.dumps(plain)]
        except (UnicodeEncodeError, cbor2.CBOREncodeError):
            pass
        pieces: list[bytes] = []
        for is_large, group in itertools.groupby(_parts(plain), lambda p: len(p) >= LARGE_BYTES):
            parts = list(group)
            pieces += parts if is_large else [b"".join(parts)]
        return pieces

    def decode(self, data: bytes | bytearray | memoryview) -> T:
        try:
            value: T = self._build(cbor2.loads(data, max_depth=MAX_DEPTH))
        except (cbor2.CBORError, ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise Malformed(f"{type(error).__name__}: {error}"[:200]) from None
        return value


def _is_union(shape: Any) -> bool:
    return typing.get_origin(shape) in (types.UnionType, typing.Union)


def _without_none(shape: Any) -> Any:
    return typing.Union[tuple(a for a in typing.get_args(shape) if a is not types.NoneType)]  # noqa: UP007


@functools.cache
def _fields(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _flattener(shape: Any) -> _Convert | None:
    """Returns a function that turns a value into plain lists, or None if cbor2 needs none."""
    if shape in _SCALARS:
        return None
    args = typing.get_args(shape)
    if _is_union(shape):
        if types.NoneType in args:
            inner = _flattener(_without_none(shape))
            return inner and (lambda value: None if value is None else inner(value))
        cases = _Cases({cls: cls for cls in args}, functools.partial(_record_flattener, named=True))
        return lambda value: cases[type(value)](value)
    if typing.get_origin(shape) is tuple:
        if args[-1] is Ellipsis:
            item = _flattener(args[0])
            return item and (lambda values: list(map(item, values)))
        parts = [_flattener(arg) for arg in args]
        if not any(parts):
            return None
        return lambda values: [f(v) if f else v for f, v in zip(parts, values, strict=True)]
    return None if issubclass(shape, enum.IntEnum) else _record_flattener(shape)


def _record_flattener(cls: Any, *, named: bool = False) -> _Convert:
    fields = _fields(cls)
    shapes = list(enumerate(fields.values(), named))
    nested = [(i, f) for i, shape in shapes if (f := _flattener(shape))]
    strings = [i for i, shape in shapes if shape is bytes]
    head = (cls.__name__,) * named
    read: _Convert = (
        operator.attrgetter(*fields)
        if len(fields) > 1
        else lambda record: [getattr(record, name) for name in fields]
    )

    def flatten(record: Any) -> list[Any]:
        values = [*head, *read(record)]
        for i, convert in nested:
            if values[i] is not None:
                values[i] = convert(values[i])
        for i in strings:
            if len(values[i]) >= LARGE_BYTES:
                values[i] = _Large(values[i])
        return values

    return flatten


def _builder(shape: Any) -> _Convert:
    """Returns a function that checks a decoded value against `shape` and builds the object."""
    if shape is float:
        return lambda value: float(value) if type(value) is int else _checked(value, float)
    if shape is str:
        return lambda value: value if type(value) is str else _untagged_text(value)
    if shape in _SCALARS:
        return lambda value: value if type(value) is shape else _checked(value, shape)
    args = typing.get_args(shape)
    if _is_union(shape):
        if types.NoneType in args:
            inner = _builder(_without_none(shape))
            return lambda value: None if value is None else inner(value)
        cases = _Cases({cls.__name__: cls for cls in args}, _record_builder)
        return lambda value: cases[_checked(value, list)[0]](value[1:])
    if typing.get_origin(shape) is tuple:
        if args[-1] is Ellipsis:
            item = _builder(args[0])
            return lambda values: tuple(map(item, _checked(values, list)))
        parts = [_builder(arg) for arg in args]
        return lambda values: tuple(
            f(v) for f, v in zip(parts, _checked(values, list), strict=True)
        )
    if issubclass(shape, enum.IntEnum):
        members = {member.value: member for member in shape}
        return lambda value: members[_checked(value, int)]
    return _record_builder(shape)


def _record_builder(cls: Any) -> _Convert:
    shapes = list(_fields(cls).values())
    parts = list(map(_builder, shapes))
    scalars = [(i, shape) for i, shape in enumerate(shapes) if shape in _SCALARS]
    others = [(i, parts[i]) for i, shape in enumerate(shapes) if shape not in _SCALARS]

    def build(values: Any) -> Any:
        if type(values) is not list or len(values) != len(parts):
            if len(_checked(values, list)) > len(parts):
                raise ValueError(f"too many fields for {cls.__name__}")
            return cls(*map(operator.call, parts, values))
        values = values.copy()  # CBOR can name one array in several places
        for i, shape in scalars:
            if type(values[i]) is not shape:
                values[i] = parts[i](values[i])
        for i, convert in others:
            values[i] = convert(values[i])
        return cls(*values)

    return build


def _parts(plain: Any) -> Iterator[bytes]:
    """Encodes, in parts, a value that cbor2 refuses because of large fields or surrogates."""
    if isinstance(plain, _Large):
        yield from (_head(_BYTE_STRING, len(plain.data)), plain.data)
        return
    try:
        yield cbor2.dumps(plain)
    except (UnicodeEncodeError, cbor2.CBOREncodeError):
        if isinstance(plain, str):
            text = plain.encode(errors="surrogatepass")
            yield cbor2.dumps(cbor2.CBORTag(_SURROGATE_TEXT_TAG, text))
            return
        yield _head(_ARRAY, len(plain))
        for item in plain:
            yield from _parts(item)


def _head(major_type: int, length: int) -> bytes:
    number = cbor2.dumps(length)
    return bytes([major_type << 5 | number[0]]) + number[1:]


def _untagged_text(value: Any) -> Any:
    if type(value) is cbor2.CBORTag and value.tag == _SURROGATE_TEXT_TAG:
        return _checked(value.value, bytes).decode(errors="surrogatepass")
    return _checked(value, str)


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value
