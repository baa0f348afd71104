"""Reads arguments and results away from their script, without importing or running any of it.

Installed packages are imported as usual. Every other class or function gets a stand-in.
"""

import functools
import importlib.util
import io
import pickle
import reprlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.inputs import Inputs
from swimpool.capture.results import open_values
from swimpool.capture.stored import libraries
from swimpool.store import bodies
from swimpool.store.directory import RunDirectory

MAX_CLASSES = 1024  # that are remembered, so that equal names give the same class
MAX_REASON_CHARS = 200


class _Kind(type):
    def __repr__(cls) -> str:
        return cls.__name__

    def __getattr__(cls, name: str) -> Any:  # an enum's member, a nested class or a method
        if name.startswith("_"):
            raise AttributeError(name)
        return stand_in(f"{cls.__name__}.{name}", base=StandIn if cls is StandIn else cls.__base__)

    def __getitem__(cls, _: object) -> Any:  # a generic class with its type arguments
        return cls


class StandIn(metaclass=_Kind):
    """An instance of a class that is not at hand. It has the attributes, but not the methods."""

    __slots__ = ("__dict__", "_entries", "_parts")
    _fields: tuple[str, ...] = ()  # of a named tuple
    _parts: list[Any]  # its constructor's arguments, or its items if it was a list
    _entries: dict[Any, Any]  # if it was a dict

    def __new__(cls, /, *parts: object, **attributes: object) -> "StandIn":
        self = super().__new__(cls)
        self._parts, self._entries = list(parts), {}
        vars(self).update(zip(cls._fields, parts, strict=False), **attributes)
        return self

    def __setstate__(self, state: Any, *memory: bytes) -> None:
        self._parts += memory  # of a ctypes structure
        if type(state) is dict and "__pydantic_fields_set__" in state:
            state = state["__dict__"] | (state.get("__pydantic_extra__") or {})
        with_slots = type(state) is tuple and len(state) == 2 and type(state[1]) is dict
        for part in state if with_slots else (state,):
            if type(part) is dict:
                vars(self).update(part)
            elif type(part) is list and len(part) == len(self._fields):  # a dataclass with slots
                vars(self).update(zip(self._fields, part, strict=True))
            elif part is not None:
                self._parts.append(part)

    def __setitem__(self, key: object, value: object) -> None:
        self._entries[key] = value

    def __getitem__(self, key: Any) -> Any:
        return self._entries[key] if self._entries else self._parts[key]

    def extend(self, items: Iterable[object]) -> None:
        self._parts += items

    def _sympy_(self) -> Any:
        """Inside one of SymPy's expressions, it becomes an undefined function of the same name."""
        return sys.modules["sympy"].Function(type(self).__name__)(*self._parts)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"this stand-in for a {type(self).__name__} has no {name!r}. It holds the object's "
            f"data ({', '.join(map(str, vars(self))) or 'no attributes'}), but not its methods."
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StandIn):
            return NotImplemented
        return type(self).__name__ == type(other).__name__ and contents(self) == contents(other)

    def __hash__(self) -> int:
        values = (*self._parts, *vars(self).values())
        return hash(tuple(value for value in values if isinstance(value, int | float | str)))

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        parts, named = contents(self)
        words = [*map(repr, parts), *(f"{key}={value!r}" for key, value in named.items())]
        return f"{type(self).__name__}({', '.join(words)})"


class Unreadable(StandIn):
    """In place of a value that cannot be rebuilt here. `why` gives the reason."""


class NativeLibrary(StandIn):
    """In place of a `ctypes.CDLL`, since loading one runs its code."""

    def __getitem__(self, name: str) -> Any:
        return stand_in(name)()


def contents(value: StandIn) -> tuple[list[Any], dict[Any, Any]]:
    """A stand-in's positional values, and its named ones."""
    return value._parts[len(value._fields) :], value._entries | vars(value)


def unreadable(error: Exception) -> Unreadable:
    return Unreadable(why=f"{type(error).__name__}: {error}"[:MAX_REASON_CHARS])


@functools.lru_cache(MAX_CLASSES)
def stand_in(name: str, fields: tuple[str, ...] = (), base: Any = StandIn) -> Any:
    """A stand-in for a class or a function."""
    return _Kind(name, (base,), {"_fields": fields})


def short_name(name: str) -> str:
    return name.partition("#")[0].rpartition(":")[2].rpartition("<locals>.")[2]


def _may_import(module: str) -> bool:
    """Whether it is installed, or the reader has chosen to import it already."""
    if module in sys.modules:
        return module != "__main__"
    return _is_installed(module.partition(".")[0])


@functools.lru_cache(MAX_CLASSES)
def _is_installed(top: str) -> bool:
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return False
    if spec is None or top in sys.stdlib_module_names:
        return spec is not None
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
    return not any(naming.is_local(top, place) for place in places)


class Viewer(stored.Scope):
    """Reads the calls of one function."""

    def __init__(self, function: bytes, read_blob: Callable[[bytes], bytes], run: str = "") -> None:
        super().__init__()
        self.run = run
        self._function = function
        self._read_blob = read_blob
        self._surveyed = False

    def values(self, body: bytes, count: int) -> list[Any]:
        if reference := bodies.reference_in(body):
            return [self.referred(reference)]
        file, large = open_values(body)
        try:
            return list(_Reader(file, self, large).load())
        except Exception as error:
            return [unreadable(error)] * count

    def arguments(
        self, inputs: Inputs, start: int, stop: int
    ) -> Iterable[tuple[tuple[Any, ...], dict[str, Any]]]:
        if inputs.columns is not None:
            return ((args, {}) for args in inputs.arguments(start, stop))
        return map(self._row, inputs.rows[start:stop])

    def load(self, data: bytes) -> Any:
        return _Reader(io.BytesIO(data), self).load()

    def blob(self, name: bytes) -> bytes:
        return self._read_blob(name)

    def referred(self, reference: tuple[Any, ...]) -> Any:
        try:
            body = bodies.read(RunDirectory(self.run), bodies.Reference(*reference), waits=False)
        except bodies.LostBody as error:
            return unreadable(error)
        return self.values(body, 1)[0]

    def find(self, name: str) -> Any:
        if not self._surveyed:
            self._surveyed = True
            self.definitions = _Survey().classes_in(self._function, self._read_blob)
        return stand_in(short_name(name), getattr(self.definitions.get(name), "_fields", ()))

    def find_class(self, module: str, name: str) -> Any:
        """What the unpickler gets for a class or a function that a pickle names."""
        if module == stored.__name__:
            own = {"Scope": lambda: self, "unseal": self.unseal}
            return own.get(name) or _HARMLESS.get(name) or getattr(stored, name)
        if (module, name) == ("marshal", "loads"):  # code, which may be another Python's
            return _nothing
        if module == "ctypes" and name.endswith("DLL"):
            return NativeLibrary
        if module == libraries.__name__:
            return _HARMLESS.get(name) or functools.partial(_library_value, name)
        return _attribute(module, name)

    def unseal(self, data: bytes) -> Any:
        try:
            return self.load(data)
        except Exception as error:
            return unreadable(error)

    def _row(self, row: bytes) -> tuple[tuple[Any, ...], dict[str, Any]]:
        loaded = self.unseal(row)
        return ((loaded,), {}) if type(loaded) is Unreadable else (loaded[1:], loaded[0] or {})


class _Survey(Viewer):
    """Looks through a function's blob for the names of fields, which a tuple's pickle lacks."""

    def __init__(self) -> None:
        stored.Scope.__init__(self)

    def classes_in(self, function: bytes, read_blob: Callable[[bytes], bytes]) -> dict[str, Any]:
        try:
            file = io.BytesIO(read_blob(function))
            pickle.load(file)  # the header
            reader = _Reader(file, self)
            while True:
                reader.load()
        except Exception:  # at the latest, the end of the blob. Fields can do without names.
            return self.definitions

    def find(self, name: str) -> Any:
        return self.definitions.get(name) or stand_in(short_name(name))

    def find_class(self, module: str, name: str) -> Any:
        if module == stored.__name__:
            return _nothing if name.startswith("large_") else super().find_class(module, name)
        if module.partition(".")[0] not in sys.stdlib_module_names:
            return stand_in(name)  # not worth an import
        return super().find_class(module, name)


class _Reader(stored.Reader):
    def __init__(self, file: io.BytesIO, viewer: Viewer, large: Sequence[memoryview] = ()) -> None:
        pickle.Unpickler.__init__(self, file, buffers=large)
        self.scope = self._viewer = viewer

    def find_class(self, module: str, name: str) -> Any:
        return self._viewer.find_class(module, name)


def _nothing(*_: object) -> None:
    return None


def _attribute(module: str, path: str) -> Any:
    if _may_import(module):
        try:
            return stored.attribute(module, path)
        except (ImportError, AttributeError):
            pass  # another version of the package
    return stand_in(path)


def _sentinel(name: str, importable: bool) -> object:
    if importable and _may_import(name.partition(":")[0]):
        return stored.sentinel(name, importable)
    return stand_in(short_name(name))


def _class(
    scope: Viewer, name: str | None, _: Any, __: Any, body: dict[str, Any], *___: Any
) -> Any:
    made = _Kind(short_name(body["__qualname__"]), (StandIn,), {})
    return scope.definitions.setdefault(name, made) if name else made


def _fill_class(_: Viewer, cls: Any, attributes: dict[str, Any], *__: object) -> None:
    fields = attributes.get("_fields") or attributes.get("__dataclass_fields__")
    if isinstance(fields, tuple | dict):
        cls._fields = tuple(fields)


def _function(_: Viewer, name: str | None, *__: object) -> Any:
    return stand_in(short_name(name or "<function>"))


def _error(cls: Any, arguments: tuple[Any, ...]) -> Any:
    return cls(*arguments) if isinstance(cls, _Kind) else stored.error(cls, arguments)


def _numpy_scalar(code: str, value: object) -> Any:
    return stored.numpy_scalar(code, value) if _may_import("numpy") else value


def _library_value(rebuild: str, *arguments: object) -> Any:
    try:
        return getattr(libraries, rebuild)(*arguments)
    except Exception:  # the library is not installed here, or cannot take a stand-in
        return stand_in(rebuild)(*arguments)


def _tensor(cls: Any, data: Any, requires_grad: bool) -> Any:
    if isinstance(cls, _Kind):
        return data
    return _library_value("torch_tensor", cls, data, requires_grad)


def _mapped_file(view: tuple[Any, ...], *_: object) -> Any:
    return stand_in("memmap")(view[0])


# In place of the functions of `stored` and `stored.libraries` that would run or compile the
# script's code, change this process, or open files.
_HARMLESS: dict[str, Callable[..., Any]] = {
    "attribute": _attribute,
    "bare_class": _class,
    "cached": _function,
    "declared": lambda _, name, *__: stand_in(name),
    "empty_class": _class,
    "enum_class": _class,
    "error": _error,
    "fill_class": _fill_class,
    "fill_declared": _nothing,
    "fill_function": _nothing,
    "function": _function,
    "hdf5_file": lambda path, *_: stand_in("File")(path),
    "hdf5_member": lambda file, name: stand_in("Member")(file, name),
    "jax_fill": _nothing,
    "jax_function": lambda *_: stand_in("<function>"),
    "module": stand_in,
    "numba_cfunc": lambda *_: stand_in("<function>"),
    "numba_class": _function,
    "numba_compile": _nothing,
    "numba_function": _function,
    "numba_initialize": _nothing,
    "numba_instance": lambda cls: cls(),
    "numba_instance_type": stored.same,
    "numba_overload": _nothing,
    "numpy_scalar": _numpy_scalar,
    "pint_fill": _nothing,
    "pool": lambda *_: stand_in("Pool")(),
    "read_only_map": _mapped_file,
    "register_implementation": _nothing,
    "register_model": _nothing,
    "register_pytree": _nothing,
    "script_module": lambda _, name: stand_in(name),
    "sentinel": _sentinel,
    "set_fields": _nothing,
    "set_global": _nothing,
    "torch_tensor": _tensor,
    "writable_map": _mapped_file,
}
