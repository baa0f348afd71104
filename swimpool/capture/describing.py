"""Functions and calls in a few words, for people."""

import functools
import io
import reprlib
import sys
from typing import Any

from swimpool.capture import stored
from swimpool.capture.inputs import unpack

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
            kwargs, *args = _Reader(io.BytesIO(block.rows[index]), _StandInScope()).load()
        else:
            kwargs, args = None, [*block.arguments(index, index + 1)[0]]
        words = [_short.repr(value) for value in args]
        words += [f"{key}={_short.repr(value)}" for key, value in (kwargs or {}).items()]
        text = " ".join(line.strip() for line in ", ".join(words).splitlines())
    except Exception:
        text = "..."
    return f"{name}({text if len(text) <= MAX_CALL_CHARS else text[:MAX_CALL_CHARS] + '...'})"


class _StandInType(type):
    def __repr__(cls) -> str:
        return cls.__name__

    def __getattr__(cls, name: str) -> Any:  # an enum's member
        if name.startswith("__"):
            raise AttributeError(name)
        return _stand_in(f"{cls.__name__}.{name}")


class _StandIn(metaclass=_StandInType):
    """Accepts whatever the unpickler does to an instance of the user's class, and shows it.

    It keeps only words, unlike `viewer.StandIn`, so that a whole graph is quick to show.
    """

    words: list[str]

    def __new__(cls, *args: object, **kwargs: object) -> "_StandIn":
        self = super().__new__(cls)
        self.words = [_short.repr(value) for value in args]
        return self

    def __setstate__(self, state: Any) -> None:
        if type(state) is dict and "__pydantic_fields_set__" in state:
            state = state["__dict__"]
        for part in state if type(state) is tuple else (state,):
            if type(part) is dict:
                self.words += [f"{key}={_short.repr(value)}" for key, value in part.items()]
            elif part is not None:
                self.words.append(_short.repr(part))

    def __setitem__(self, key: object, value: object) -> None:
        self.words.append(f"{_short.repr(key)}: {_short.repr(value)}")

    def append(self, value: object) -> None:
        self.words.append(_short.repr(value))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.words)})"


def _stand_in(name: str) -> Any:
    return _StandInType(name, (_StandIn,), {})


class _StandInScope(stored.Scope):
    def find(self, name: str) -> Any:
        return _stand_in(name.partition("#")[0].partition(":")[2].rpartition("<locals>.")[2])


class _Reader(stored.Reader):
    def find_class(self, module: str, name: str) -> Any:
        if module == stored.__name__:
            if name.startswith("large_"):
                return lambda _, blob, *rest: _stand_in(f"<{int.from_bytes(blob[-4:]) >> 10} KiB>")
            if name == "put_value":
                return lambda _, __, size, *rest: _stand_in(f"<{size >> 10} KiB>")
            if name == "function":
                return lambda *_: _stand_in("<function>")
            if name == "module":
                return _stand_in
            if name == "fill_function":
                return stored.same
        elif module == f"{stored.__name__}.libraries":
            if name == "pint_quantity":
                return lambda _, magnitude, powers: _stand_in("Quantity")(magnitude, dict(powers))
            return lambda *_: _stand_in(f"<{name.replace('_', ' ')}>")
        elif module == "ctypes" and name.endswith("DLL"):  # loading one runs its code
            return _stand_in(name)
        elif (module, name) == ("marshal", "loads"):  # code, which may be another Python's
            return stored.same
        elif module.partition(".")[0] not in (*sys.stdlib_module_names, "numpy"):
            return _stand_in(name)
        return super().find_class(module, name)
