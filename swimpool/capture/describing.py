"""Functions and calls in a few words, for people."""

import functools
import reprlib
import sys
from typing import Any

from swimpool.capture import stored
from swimpool.capture.inputs import unpack
from swimpool.capture.viewer import StandIn, Viewer, short_name, stand_in

MAX_NAME_CHARS = 60
MAX_CALL_CHARS = 200

_short = reprlib.Repr()
_short.maxlevel = 3
_short.maxstring = _short.maxother = 60


def name_of(fn: object) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    name = getattr(fn, "__qualname__", None) or getattr(fn, "__name__", None)
    if not isinstance(name, str):
        name = type(fn).__name__
    return name.rpartition("<locals>.")[2][:MAX_NAME_CHARS]


def describe_call(name: str, inputs: bytes, index: int) -> str:
    """Such as `f(3, 'a')`. It needs no blob, runs none of the user's code and never raises."""
    try:
        block = unpack(inputs)
        if block.columns is None:
            kwargs, *args = _Describer().load(block.rows[index])
        else:
            kwargs, args = None, [*block.arguments(index, index + 1)[0]]
        words = [_short.repr(value) for value in args]
        words += [f"{key}={_short.repr(value)}" for key, value in (kwargs or {}).items()]
        text = " ".join(line.strip() for line in ", ".join(words).splitlines())
    except Exception:
        text = "..."
    return f"{name}({text if len(text) <= MAX_CALL_CHARS else text[:MAX_CALL_CHARS] + '...'})"


class _Brief(StandIn):
    """Shortens what it holds, and does so only once, so that a whole graph is quick to show."""

    __slots__ = ("_text",)

    def __repr__(self) -> str:
        if not hasattr(self, "_text"):
            self._text = f"{type(self).__name__}(...)"  # for a cycle that leads back here
            words = [_short.repr(value) for value in self._parts]
            words += [": ".join(map(_short.repr, entry)) for entry in self._entries.items()]
            words += [f"{key}={_short.repr(value)}" for key, value in vars(self).items()]
            self._text = f"{type(self).__name__}({', '.join(words)})"
        return self._text


_brief = functools.partial(stand_in, base=_Brief)


class _Describer(Viewer):
    """A viewer that has no blobs, and rebuilds no library's values but NumPy's."""

    def __init__(self) -> None:
        stored.Scope.__init__(self)

    def find(self, name: str) -> Any:
        return _brief(short_name(name))

    def referred(self, reference: tuple[Any, ...]) -> Any:
        return _brief(f"<{reference[2] >> 10} KiB>")

    def find_class(self, module: str, name: str) -> Any:
        if module == stored.__name__:
            if name.startswith("large_"):
                return lambda _, blob, *rest: _brief(f"<{int.from_bytes(blob[-4:]) >> 10} KiB>")
            if name == "put_value":
                return lambda _, __, size, *rest: _brief(f"<{size >> 10} KiB>")
        elif module == f"{stored.__name__}.libraries":
            if name == "pint_quantity":
                return lambda _, magnitude, powers: _brief("Quantity")(magnitude, dict(powers))
            return lambda *_: _brief(f"<{name.replace('_', ' ')}>")
        elif module.partition(".")[0] not in (*sys.stdlib_module_names, "numpy") or "DLL" in name:
            return _brief(name)
        return super().find_class(module, name)
