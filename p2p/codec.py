"""The CBOR form of messages and records, derived from their dataclasses.

A dataclass is the array of its fields. Where a type is a union of dataclasses, the array starts
with the class's name. A field with a default may be missing from the end, which is how a stored
record gains fields without a new format version.
"""

import dataclasses
import enum
import operator
import types
import typing
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import cbor2

MAX_DEPTH = 16
_SURROGATE_TEXT_TAG = 273  # text that is not valid UTF-8, as a file name or a traceback may be

T = TypeVar("T")
_Convert = Callable[[Any], Any]
_SCALARS = (bool, int, float, str, bytes)


class Malformed(Exception):
    """The bytes are not the CBOR form of the expected type."""


class Codec(Generic[T]):
    """Encodes and decodes one type, usually a union of frozen dataclasses.

    Fields may be bool, int, float, str, bytes, an IntEnum, a dataclass, a union of dataclasses,
    `X | None`, or a tuple of any of these.
    """

    def __init__(self, shape: Any) -> None:
        self._flatten = _flattener(shape) or (lambda value: value)
        self._build = _builder(shape)

    def encode(self, value: T) -> bytes:
        plain = self._flatten(value)
        try:
            return cbor2.dumps(plain)
        except UnicodeEncodeError:
            return cbor2.dumps(_with_surrogates_tagged(plain))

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


def _fields(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _flattener(shape: Any) -> _Convert | None:
    """What turns a value into plain lists, or None if cbor2 can take it as it is."""
    if shape in _SCALARS:
        return None
    args = typing.get_args(shape)
    if _is_union(shape):
        if types.NoneType in args:
            inner = _flattener(_without_none(shape))
            return inner and (lambda value: None if value is None else inner(value))
        cases = {cls: _record_flattener(cls) for cls in args}
        return lambda value: [type(value).__name__, *cases[type(value)](value)]
    if typing.get_origin(shape) is tuple:
        if args[-1] is Ellipsis:
            item = _flattener(args[0])
            return item and (lambda values: list(map(item, values)))
        parts = [_flattener(arg) for arg in args]
        if not any(parts):
            return None
        return lambda values: [f(v) if f else v for f, v in zip(parts, values, strict=True)]
    return int if issubclass(shape, enum.IntEnum) else _record_flattener(shape)


def _record_flattener(cls: Any) -> _Convert:
    fields = _fields(cls)
    nested = [(i, f) for i, shape in enumerate(fields.values()) if (f := _flattener(shape))]
    read: _Convert = (
        operator.attrgetter(*fields)
        if len(fields) > 1
        else lambda record: [getattr(record, name) for name in fields]
    )

    def flatten(record: Any) -> list[Any]:
        values = list(read(record))
        for i, convert in nested:
            values[i] = convert(values[i])
        return values

    return flatten if nested else read


def _builder(shape: Any) -> _Convert:
    """What checks a decoded value against `shape` and builds it."""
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
        cases = {cls.__name__: _builder(cls) for cls in args}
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
        return lambda value: shape(_checked(value, int))
    return _record_builder(shape)


def _record_builder(cls: Any) -> _Convert:
    parts = [_builder(shape) for shape in _fields(cls).values()]

    def build(values: Any) -> Any:
        if len(_checked(values, list)) > len(parts):
            raise ValueError(f"too many fields for {cls.__name__}")
        return cls(*map(operator.call, parts, values))

    return build


def _with_surrogates_tagged(plain: Any) -> Any:
    if isinstance(plain, list | tuple):
        return list(map(_with_surrogates_tagged, plain))
    if isinstance(plain, str) and not plain.isascii():
        return cbor2.CBORTag(_SURROGATE_TEXT_TAG, plain.encode(errors="surrogatepass"))
    return plain


def _untagged_text(value: Any) -> Any:
    if type(value) is cbor2.CBORTag and value.tag == _SURROGATE_TEXT_TAG:
        return _checked(value.value, bytes).decode(errors="surrogatepass")
    return _checked(value, str)


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value
