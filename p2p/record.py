"""The decorator of messages, events and other immutable values.

A peer defines about 170 of these as it starts. A frozen dataclass compiles six methods for each,
and is three times as slow to make. So only `__init__` is compiled, and mypy keeps them frozen.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one would be made from its signature
    made: Any = dataclass(cls, slots=True, eq=False, repr=False)
    compared = [each.name for each in fields(made) if each.compare]
    key: Any = attrgetter(*compared) if compared else lambda _: ()

    def is_equal(self: object, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    made.__eq__, made.__hash__, made.__repr__ = is_equal, lambda self: hash(key(self)), _repr
    return made  # type: ignore[no-any-return]


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
