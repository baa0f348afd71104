"""Every name of ours that a pickle refers to.

Those pickles are kept in run directories that later releases must open. Add to this module, but
never rename anything in it or change the meaning of a parameter.
"""

import abc
import builtins
import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from swimpool.capture import naming, sentinels
from swimpool.capture.lru import Lru

SCOPE_ID = ()  # the persistent id of the scope; any other persistent id stands for itself
MAX_PUT_VALUES = 64  # that one scope keeps loaded
MAX_PUT_BYTES = 512 << 20


class MissingBlob(LookupError):
    """A pickle names a blob that its reader was not given."""


class Scope:
    """The script's globals, classes and functions, as one set of pickles rebuilds them."""

    run = ""  # the directory that holds the results to which arguments refer

    def __init__(self, blobs: Mapping[bytes, bytes] | None = None) -> None:
        self.modules: dict[str, types.ModuleType] = {}
        self.definitions: dict[str, Any] = {}
        self.read_bytes = 0
        self.put_values: Lru[bytes, tuple[Any]] = Lru(MAX_PUT_VALUES, MAX_PUT_BYTES)
        self.shares_arrays = False  # they are read-only views of their blobs
        self.inputs: tuple[Any, ...] = ()  # the values of the futures in the row that is loading
        self._blobs = {} if blobs is None else blobs

    def load(self, data: bytes) -> Any:
        return Reader(io.BytesIO(data), self).load()

    def blob(self, name: bytes) -> bytes:
        if name not in self._blobs:
            raise MissingBlob(f"the blob {name.hex()} has not arrived")
        self.read_bytes += len(self._blobs[name])
        return self._blobs[name]

    def referred(self, reference: tuple[Any, ...]) -> Any:
        return attribute("swimpool.capture.references", "value_of")(reference, self.run)

    def module(self, name: str) -> types.ModuleType:
        if name not in self.modules:
            made = self.modules[name] = types.ModuleType(name.partition("#")[0])
            vars(made)["__builtins__"] = builtins
            if made.__name__ != "__main__":
                del made.__spec__  # Python 3.15 warns about an empty one in every traceback
        return self.modules[name]

    def define(self, name: str | None, definition: Any) -> Any:
        if name is None:
            return definition
        naming.remember(definition, name)
        return self.definitions.setdefault(name, definition)

    def find(self, name: str) -> Any:
        return self.definitions[name] if name in self.definitions else naming.resolve(name)

    def fill(self, cls: type, attributes: dict[str, Any]) -> None:
        for key, value in attributes.items():
            if key not in vars(cls) or vars(cls)[key] is not value:  # some can be set only once
                setattr(cls, key, value)


class Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, scope: Scope) -> None:
        super().__init__(file)
        self.scope = scope

    def persistent_load(self, pid: Any) -> Any:
        return self.scope if type(pid) is tuple and pid == SCOPE_ID else pid


def same(value: Any, *loaded_first: object) -> Any:
    return value


def named(scope: Scope, name: str) -> Any:
    return scope.find(name)


def module(name: str) -> types.ModuleType:
    return importlib.import_module(name)


def attribute(module_name: str, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), module(module_name))


def sentinel(name: str, importable: bool) -> object:
    return sentinels.find(name, importable)


def script_module(scope: Scope, name: str) -> types.ModuleType:
    return scope.module(name)


def set_global(scope: Scope, module_name: str, key: str, value: object) -> None:
    vars(scope.module(module_name)).setdefault(key, value)  # what an initializer left comes first


def cell() -> types.CellType:
    return types.CellType()


def function(
    scope: Scope,
    name: str | None,
    code: types.CodeType,
    home: str | types.ModuleType,
    package: str | None,
    cells: tuple[types.CellType, ...] | None,
) -> Any:
    if isinstance(home, str):
        home = scope.module(home)
        home.__package__ = package
    return scope.define(name, types.FunctionType(code, vars(home), None, None, cells))


def fill_function(target: Any, state: tuple[Any, ...]) -> None:
    attributes, contents, *_loaded_first = state
    for key, value in attributes:
        setattr(target, key, value)
    for index, value in contents:
        target.__closure__[index].cell_contents = value


def cached(scope: Scope, name: str | None, wrapped: Any, maxsize: int | None, typed: bool) -> Any:
    return scope.define(name, functools.lru_cache(maxsize, typed)(wrapped))


def empty_class(
    scope: Scope, name: str | None, meta: Any, bases: tuple[type, ...], body: dict[str, Any]
) -> Any:
    """A class to be filled later. The script's own hooks have run already and do not run again."""
    builder = next(each for each in meta.__mro__ if not naming.was_rebuilt(each))
    try:
        return _build_class(builder, naming.was_rebuilt, scope, name, meta, bases, body)
    except Exception:  # a module's hook wants keywords, or attributes that are not there yet
        return bare_class(scope, name, meta, bases, body)


def bare_class(
    scope: Scope, name: str | None, meta: Any, bases: tuple[type, ...], body: dict[str, Any]
) -> Any:
    """The same without a module's metaclass and hooks, whose work is among the attributes."""
    builder = abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type
    return _build_class(builder, _is_not_standard, scope, name, meta, bases, body)


def _is_not_standard(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] not in sys.stdlib_module_names


def made_class(scope: Scope, name: str | None, cls: type) -> Any:
    return scope.define(name, cls)


def _build_class(
    builder: Any,
    skips_hook: Callable[[type], bool],
    scope: Scope,
    name: str | None,
    meta: Any,
    bases: tuple[type, ...],
    body: dict[str, Any],
) -> Any:
    if name in scope.definitions:
        return scope.definitions[name]
    title = body["__qualname__"].rpartition(".")[2]
    namespace = builder.__prepare__(title, bases)
    for key, value in body.items():
        namespace[key] = value
    hooks: dict[Any, Any] = {
        parent: vars(parent)["__init_subclass__"]
        for base in bases
        for parent in base.__mro__
        if "__init_subclass__" in vars(parent) and skips_hook(parent)
    }
    for parent in hooks:
        del parent.__init_subclass__
    try:
        cls = builder.__new__(meta, title, bases, namespace)
        builder.__init__(cls, title, bases, namespace)
    finally:
        for parent, hook in hooks.items():
            parent.__init_subclass__ = hook
    return scope.define(name, cls)


def enum_class(
    scope: Scope,
    name: str | None,
    meta: Any,
    bases: tuple[type, ...],
    body: dict[str, Any],
    members: list[tuple[str, Any, tuple[Any, ...], dict[str, Any]]],
) -> Any:
    """An enum whose members get their recorded state, in place of the script's constructors."""

    def new(cls: Any, index: int) -> Any:
        _, value, arguments, _ = members[index]
        member = cls._member_type_.__new__(cls, *arguments)
        member._value_ = value
        return member

    def init(member: Any, index: int) -> None:
        vars(member).update(members[index][3])

    indices = {member[0]: index for index, member in enumerate(members)}
    constructors = {"__new__": new, "__init__": init} if members else {}
    cls = empty_class(scope, name, meta, bases, body | constructors | indices)
    for key in ("__init__", "__new_member__", "_new_member_"):  # a call may send the class on
        if vars(cls).get(key) in (new, init):
            delattr(cls, key)
    if sys.version_info < (3, 11, 5) and members and "_all_bits_" in vars(cls):
        # A flag, whose `~` would go by the indices.
        cls._all_bits_ = 2 ** max(member[1].bit_length() for member in members) - 1
    return cls


def fill_class(scope: Scope, cls: Any, attributes: dict[str, Any], virtual: Any = ()) -> None:
    scope.fill(cls, attributes)
    for subclass in virtual:
        cls.register(subclass)


def set_fields(structure: Any, fields: object) -> None:
    if "_fields_" not in vars(structure):  # ctypes allows it once, and an initializer may be first
        structure._fields_ = fields


def register_implementation(generic: Any, cls: type, implementation: object) -> None:
    generic.register(cls, implementation)


def register_pytree(cls: type, how: str, *arguments: object) -> None:
    if cls not in attribute("jax._src.tree_util", "_registry"):  # as a base class may have seen to
        attribute("jax.tree_util", how)(cls, *arguments)


def register_model(cls: type, origin: type, arguments: tuple[Any, ...]) -> None:
    """Make `origin[arguments]` give this class, and not a second one like it."""
    remember = attribute("pydantic._internal._generics", "set_cached_generic_type")
    remember(origin, arguments, cls, origin, arguments)


def declared(statement: str, name: str, module_name: str, values: dict[str, Any]) -> Any:
    """What only a statement can make: a lazy import, or a type that is evaluated on demand."""

    def rebound(alias: Any) -> Any:
        """Its value, in terms of the type parameters that the statement has made."""
        own = dict(zip(values["parameters"], alias.__type_params__, strict=True))
        value = values["value"]
        if not own or isinstance(value, type) or not getattr(value, "__parameters__", ()):
            return next((new for old, new in own.items() if old is value), value)
        used = [own.get(each, each) for each in value.__parameters__]
        return value[tuple(next(iter(p)) if hasattr(p, "__iter__") else p for p in used)]

    variables = {"__name__": module_name, "_values": values, "_rebound": rebound}
    exec(statement, variables)
    return variables[name]


def fill_declared(_: object, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    state[0].update(state[1])


def error(cls: Any, arguments: tuple[Any, ...]) -> Any:
    """An exception made without its own constructor, whose parameters need not be its `args`."""
    base = next(
        each for each in cls.__mro__ if each.__module__ == "builtins" and each is not object
    )
    made = base.__new__(cls, *arguments)
    base.__init__(made, *arguments)
    return made


def set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        object.__setattr__(target, key, value)


def numpy_scalar(code: str, value: object) -> Any:
    return _numpy_type(code)(value)


@functools.cache
def _numpy_type(code: str) -> Callable[[object], Any]:
    return module("numpy").dtype(code).type  # type: ignore[no-any-return]


def unseal(data: bytes | memoryview) -> Any:
    return pickle.loads(data)


def large_bytes(scope: Scope, blob: bytes, kind: type) -> object:
    data = scope.blob(blob)
    # Even bytes are copied: NumPy uses those in a pickle as the memory of a writable array.
    return data.decode("utf-8", "surrogatepass") if kind is str else kind(memoryview(data))


def large_array(scope: Scope, blob: bytes, dtype: Any, shape: tuple[int, ...], order: str) -> Any:
    data = scope.blob(blob)
    flat = sys.modules["numpy"].frombuffer(data if scope.shares_arrays else bytearray(data), dtype)
    return flat.reshape(shape, order=order)


def large_value(scope: Scope, blob: bytes, *loaded_first: object) -> Any:
    return scope.load(scope.blob(blob))


def put_value(scope: Scope, blob: bytes, size_bytes: int, *loaded_first: object) -> Any:
    """The calls of one function in one worker share it."""
    found = scope.put_values.get(blob)
    if found is None:
        before, scope.shares_arrays = scope.shares_arrays, True
        try:
            found = (scope.load(scope.blob(blob)),)
        finally:
            scope.shares_arrays = before
        scope.put_values.put(blob, found, size_bytes)
    return found[0]


def put_copy(blobs: Mapping[bytes, bytes], blob: bytes) -> Any:
    return Scope(blobs).load(blobs[blob])


def with_inputs(scope: Scope, row: bytes, inputs: tuple[Any, ...]) -> Any:
    """The arguments of a call that has futures among them."""
    scope.inputs = inputs
    try:
        return scope.load(row)
    finally:
        scope.inputs = ()


def input_value(scope: Scope, index: int, *loaded_first: object) -> Any:
    return scope.inputs[index]


def bundled(scope: Scope, blob: bytes) -> Any:
    """A future's value that brings the script's functions along."""
    return scope.load(scope.blob(blob))[0]


def referred_input(scope: Scope, reference: tuple[Any, ...]) -> Any:
    return scope.referred(reference)


def pool(returns_errors: bool, version: object, rest: tuple[Any, ...]) -> Any:
    """The script's pool, as a call has it."""
    return attribute("swimpool.script.pool", "in_call")(returns_errors, version, *rest)
