"""numba's compiled functions travel as their Python code and options, and are compiled on arrival.

Its own pickles hold a random id, and whatever has been compiled so far. `cache=True` stays behind,
since numba's files do not notice that a global has changed.
"""

import sys
import types
from collections.abc import Iterator
from typing import Any

from swimpool import notices
from swimpool.capture import naming, stored
from swimpool.capture.pickling.bytecode import cell_contents, facts
from swimpool.capture.pickling.libraries import Pickler, Rule, imported
from swimpool.capture.pickling.steps import ATOMS, SCOPE, Reduction, Step, Unkeyed
from swimpool.capture.stored import libraries as rebuild


def _function(function: Any, pickler: Pickler) -> Any:
    if type(function).__module__.startswith("numba.cuda"):
        return NotImplemented
    if naming.is_importable(function):
        return imported(function.__module__, function.__qualname__)
    return pickler.definition(function)


def _compiled(
    function: Any, name: str | None, pickler: Pickler, code: Any, signatures: Any, **options: Any
) -> Reduction:
    """Rebuilds it in stages, since its code may call it, and compiling needs all its globals."""
    token = Unkeyed(pickler.token(function))
    stages = (
        *_overloads([code]),
        Step(rebuild.numba_initialize, function, code, options),
        *pickler.when_complete(Step(rebuild.numba_compile, function, token, signatures)),
    )
    arguments = (SCOPE, name, token, type(function))
    return rebuild.numba_function, arguments, stages, None, None, stored.same


def _jit(function: Any, name: str | None, pickler: Pickler) -> Reduction:
    _warn_of_changed_globals(function, pickler)
    signatures = [] if function._can_compile else function.nopython_signatures
    options = {"locals": function.locals, "targetoptions": _sorted(function.targetoptions)}
    return _compiled(function, name, pickler, function.py_func, _listed(signatures), **options)


def _warn_of_changed_globals(dispatcher: Any, pickler: Pickler) -> None:
    """numba builds a global's value into the code that it compiles. A worker compiles anew."""
    code, name = dispatcher.py_func, dispatcher.py_func.__qualname__
    for key, then in () if pickler.for_script else _compiled_globals(dispatcher):
        now = code.__globals__.get(key, then)
        if key in facts(code.__code__).globals and not _are_alike(then, now):
            notices.warn(
                f"{key} has changed since numba compiled {name}. In the script, {name} goes on "
                "using the old value, but workers use the new one. Pass it as an argument.",
                f"the globals of {name}",
            )


def _compiled_globals(dispatcher: Any) -> Iterator[tuple[str, Any]]:
    for compiled in list(dispatcher.overloads.values()):
        for block in getattr(compiled.type_annotation, "blocks", {}).values():
            for statement in block.body:
                if type(getattr(statement, "value", None)).__name__ == "Global":
                    yield statement.value.name, statement.value.value


def _are_alike(then: Any, now: Any) -> bool:
    if then is now or not (type(then) in ATOMS or hasattr(then, "dtype")):
        return True
    as_array = sys.modules["numpy"].asarray
    return bool(as_array(then).tobytes() == as_array(now).tobytes())


def _vectorize(function: Any, name: str | None, pickler: Pickler) -> Reduction:
    inner = function._dispatcher
    _warn_of_changed_globals(inner, pickler)
    signatures = [each.signature for each in inner.overloads.values()] if function._frozen else []
    identity = function.identity
    if identity is None and function.reorderable:
        identity = "reorderable"
    options = {"identity": identity, "targetoptions": _sorted(inner.targetoptions)}
    return _compiled(function, name, pickler, inner.py_func, _listed(signatures), **options)


def _guvectorize(function: Any, name: str | None, pickler: Pickler) -> Reduction:
    builder = function.gufunc_builder
    _warn_of_changed_globals(builder.nb_func, pickler)
    options = {
        "signature": builder.signature,
        "identity": function._identity,
        "is_dynamic": function.is_dynamic,
        "targetoptions": _sorted(builder.targetoptions),
        "writable_args": builder.writable_args,
    }
    signatures = _listed(builder._sigs if function._frozen else ())
    return _compiled(function, name, pickler, builder.py_func, signatures, **options)


def _first_ufunc_key(function: Any) -> Any:
    """numba's own pickle, less what was compiled on demand."""
    if naming.is_importable(function) or _overloads([function.__wrapped__]):
        return NotImplemented
    make, (packed,) = function.__reduce__()
    if not function._frozen:
        packed.states |= {key: [] for key in ("siglist", "typesigs") if key in packed.states}
    return make, (packed,)


def _cfunc(function: Any, pickler: Pickler) -> Reduction:
    code, compiler = function._pyfunc, function._compiler
    if _is_importable_as(code, function):
        return imported(code.__module__, code.__qualname__)
    options = _sorted(compiler.targetoptions) | {"locals": compiler.locals}
    token = Unkeyed(pickler.token(function))
    return rebuild.numba_cfunc, (
        token,
        code,
        *_listed([function._sig]),
        options,
        *_overloads([code]),
    )


def _jitclass(cls: Any, pickler: Pickler) -> Reduction:
    plain = cls.__base__
    if _is_importable_as(plain, cls):
        return imported(plain.__module__, plain.__qualname__)
    return pickler.definition(cls)


def _define_jitclass(cls: Any, name: str | None, pickler: Pickler) -> Reduction:
    methods = [each.py_func for each in cls.class_type.jit_methods.values()]
    fields = tuple(cls.class_type.struct.items())
    token = Unkeyed(pickler.token(cls))
    return rebuild.numba_class, (SCOPE, name, token, cls.__base__, fields, *_overloads(methods))


def _instance(instance: Any, _: Pickler) -> Reduction:
    kind = instance._numba_type_
    fields = {field: getattr(instance, field) for field in kind.struct}
    return rebuild.numba_instance, (_class_of(kind),), fields, None, None, stored.set_attributes


def _class_of(instance_type: Any) -> Any:
    known = sys.modules["numba.core.typing.asnumbatype"].as_numba_type.lookup
    return next(cls for cls, kind in known.items() if kind is instance_type)


def _list(items: Any, _: Pickler) -> Any:
    if not hasattr(items, "_typed"):  # the type of that name, for Python's own lists
        return NotImplemented
    if not items._typed:
        return type(items), ()
    return type(items).empty_list, (items._dtype,), None, iter(items)


def _dict(items: Any, _: Pickler) -> Reduction:
    if not items._typed:
        return type(items), ()
    kinds = items._dict_type.key_type, items._dict_type.value_type
    return type(items).empty, kinds, None, None, iter(items.items())


def _type_key(kind: Any) -> Any:
    """Its pickle holds a serial number, which is the same everywhere only for the built-in ones."""
    if getattr(sys.modules["numba.core.types"], kind.name, None) is kind:
        return NotImplemented
    return type(kind), (kind.name,)


def _deferred_type(kind: Any, _: Pickler) -> Reduction:
    """A deferred type lets a jitclass refer to itself, so it gets its definition afterwards."""
    return type(kind), (), kind._define, None, None, type(kind).define


def _type_made_from(*attributes: str) -> Rule:
    """For a type that may contain a jitclass, whose address is then part of its name."""
    return Rule(lambda kind, _: (type(kind), tuple(getattr(kind, key) for key in attributes)))


def _overloads(functions: list[Any]) -> list[Step]:
    """Repeats `register_jitable` and `overload` for the script's functions that these call."""
    steps = []
    waiting = list(functions)
    for function in waiting:
        used = [function.__globals__.get(key) for key in facts(function.__code__).globals]
        for value in (*used, *(value for _, value in cell_contents(function))):
            if type(value) is not types.FunctionType or value in waiting:
                continue
            if not naming.is_importable(value):
                waiting.append(value)
                for each in _templates(value):
                    options = (_sorted(each._jit_options), each._strict, each._inline._inline)
                    steps.append(Step(rebuild.numba_overload, value, each._overload_func, *options))
    return steps


def _templates(function: Any) -> list[Any]:
    registered = sys.modules["numba.core.typing.templates"].builtin_registry.globals
    found = [each for value, kind in registered if value is function for each in kind.templates]
    return [each for each in found if hasattr(each, "_overload_func")]


def _is_importable_as(plain: Any, compiled: Any) -> bool:
    home = plain.__module__
    return (
        not naming.is_script(home) and vars(sys.modules[home]).get(plain.__qualname__) is compiled
    )


def _listed(signatures: Any) -> tuple[Any, ...]:
    """Each signature as a tuple of its return type and its arguments' types."""
    parse = sys.modules["numba.core.sigutils"].normalize_signature
    return tuple((returned, *arguments) for arguments, returned in map(parse, signatures))


def _sorted(options: dict[str, Any]) -> dict[str, Any]:
    return dict(sorted(options.items()))


RULES = {
    "Dispatcher": Rule(_function, define=_jit),
    "DUFunc": Rule(_function, define=_vectorize, first_key=_first_ufunc_key),
    "GUFunc": Rule(_function, define=_guvectorize, first_key=_first_ufunc_key),
    "CFunc": Rule(_cfunc),
    "JitClassType": Rule(_jitclass, define=_define_jitclass),
    "Box": Rule(_instance),
    "List": Rule(_list),
    "Dict": Rule(_dict),
    "Type": Rule(key=_type_key),
    "ClassInstanceType": Rule(lambda kind, _: (rebuild.numba_instance_type, (_class_of(kind),))),
    "DeferredType": Rule(_deferred_type),
    "ListType": _type_made_from("item_type"),
    "DictType": _type_made_from("key_type", "value_type"),
    "Optional": _type_made_from("type"),
}
