"""The pieces from which reductions are put together, for pickles and fingerprints alike."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from swimpool.capture import stored

PROTOCOL = 5
NUMBERS: frozenset[type] = frozenset({int, float, bool, complex, type(None)})
ATOMS: frozenset[type] = NUMBERS | {str, bytes}

Reduction: TypeAlias = tuple[Any, ...]


class Step:
    """A call that the unpickler makes."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self.function = function
        self.arguments = arguments

    def __reduce__(self) -> Reduction:
        return self.function, self.arguments


SCOPE = Step(stored.Scope)  # a fresh scope, unless the pickler gives it a persistent id


class Portable:
    """A pool or a future. Only our picklers can take it, and it tells them how."""

    __slots__ = ()
    _is_pool = False

    @property
    def _is_constant(self) -> bool:
        """Whether it is pickled alike whenever that is."""
        return False

    def _reduction(self, pickler: Any) -> Reduction:
        raise NotImplementedError


class Unkeyed:
    """A value that travels but is in no fingerprint, such as a line number."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __reduce__(self) -> Reduction:
        return stored.same, (self.value,)


def keyed_as(value: object, key: object) -> Step:
    """`value` travels, and `key` takes its place in fingerprints."""
    return Step(stored.same, Unkeyed(value), key)


@dataclass(eq=False)
class Plan:
    """How one of the script's classes is to be rebuilt."""

    name: str | None  # None for a class that a call has made
    meta: object
    body: dict[str, Any]  # what the metaclass sees
    attributes: dict[str, Any]  # what is set afterwards
    make: Callable[..., Any] = stored.empty_class
    registrations: list[Step] = field(default_factory=list)  # run as soon as it has its methods
    recipe: Step | None = None  # makes the whole class, in place of all the above

    def unkey(self, *keys: str) -> None:
        for key in self.attributes.keys() & keys:
            self.attributes[key] = Unkeyed(self.attributes[key])


class Global:
    """One of the script's global variables, with the value that it had when first met."""

    __slots__ = ("key", "module", "name", "value")

    def __init__(self, module: str, key: str, value: object) -> None:
        self.name = f"{module}={key}"
        self.module = module
        self.key = key
        self.value = value


class Mark:
    """Tells the pickler that it has reached, or passed, the methods of a class."""

    __slots__ = ("opens",)

    def __init__(self, *, opens: bool) -> None:
        self.opens = opens


def array_type() -> Any:
    """`numpy.ndarray`, or None in a process that cannot have made one."""
    return getattr(sys.modules.get("numpy"), "ndarray", None)


def is_numpy_number(kind: type) -> bool:
    """Whether it is a NumPy scalar type that a Python number can hold exactly."""
    return kind.__module__ == "numpy" and kind.__name__ in _NUMPY_NUMBERS


_NUMPY_NUMBERS = frozenset(
    {"bool", "bool_", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
