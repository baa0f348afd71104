"""Warns of `config.size = 64` in a script, which a worker that imports `config` never sees.

It takes three things: the script's text has such an assignment, the variable no longer has the
value that importing gave it, and a function that is sent reads it. In doubt there is no warning.
"""

import functools
import gc
import linecache
import os
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from swimpool import process
from swimpool.capture.lru import Lru
from swimpool.capture.pickling import naming
from swimpool.capture.pickling.bytecode import absolute, facts
from swimpool.capture.pickling.functions import cell_contents

MAX_FUNCTIONS = 256  # whose reads are remembered
MAX_OBJECTS = 4096  # that are searched for code, from one function
MAX_SEARCH_WIDTH = 64  # a container with more items is taken for data

_ASSIGNMENT = re.compile(r"^[ \t]*(\w+(?:\.\w+)+)[ \t]*(?:[-+*/%|&^]|//|\*\*)?=(?!=)", re.MULTILINE)
_MUTABLE = (list, set, dict)
_CONTAINERS = (tuple, *_MUTABLE)
_SETS_ANYTHING = frozenset({"setattr", "globals", "locals", "vars", "exec", "__dict__"})
_ABSENT = object()

_told: set[tuple[str, str]] = set()


class _Variable(NamedTuple):
    module: types.ModuleType
    key: str
    imported: object  # its value in a worker

    def has_changed(self) -> bool:
        now = vars(self.module).get(self.key, _ABSENT)
        try:
            return not (now is self.imported or now == self.imported)
        except Exception:  # an array was compared
            return True


class Assignments:
    """The variables of local modules to which a script assigns. Most scripts have none."""

    def __init__(self, variables: list[_Variable]) -> None:
        self._variables = variables
        self._read_by: Lru[object, list[_Variable]] = Lru(MAX_FUNCTIONS)

    @classmethod
    def of_script(cls) -> "Assignments | None":
        script = vars(sys.modules["__main__"])
        targets = dict.fromkeys(_ASSIGNMENT.findall(_source(script)))
        variables = [found for target in targets if (found := _variable(target, script))]
        return cls(variables) if variables else None

    def warn_of(self, fn: object) -> None:
        """Says, once for each, which of them the function would find unchanged in a worker."""
        inner = fn
        while isinstance(inner, functools.partial | types.MethodType):
            inner = inner.func if isinstance(inner, functools.partial) else inner.__func__
        origin = inner.__code__ if isinstance(inner, types.FunctionType) else type(inner)
        variables = self._read_by.get(origin)
        if variables is None:
            reads = _reads(fn)
            variables = [v for v in self._variables if (v.module.__name__, v.key) in reads]
            self._read_by.put(origin, variables)
        for variable in variables:
            name = variable.module.__name__, variable.key
            if name not in _told and variable.has_changed():
                _told.add(name)
                process.say(
                    f"the script has set {'.'.join(name)}, but workers import {name[0]} anew, so "
                    "calls will not see that. Pass the value as an argument, or set it in the "
                    "pool's initializer."
                )


def _source(variables: dict[str, Any]) -> str:
    path = str(variables.get("__file__", ""))
    is_text = os.path.isfile(path) and not path.endswith((".pyc", ".so"))  # it may be a pipe
    return "".join(linecache.getlines(path)) if is_text else ""


def _is_local(value: object) -> bool:
    if type(value) is not types.ModuleType:
        return False
    return not naming.is_library(value.__name__) and not naming.is_script(value.__name__)


def _variable(target: str, script: dict[str, Any]) -> _Variable | None:
    """What `target` names, if that is a setting of a local module, and not its own state."""
    first, *path, key = target.split(".")
    module: Any = script.get(first, sys.modules.get(first))  # a function may have imported it
    for name in path:
        module = vars(module).get(name) if _is_local(module) else None
    if not _is_local(module):
        return None
    source = _source(vars(module))
    if re.search(rf"\bglobal\b.*\b{key}\b", source):
        return None
    imported = _imported_value(source, key, vars(module).get(key, _ABSENT))
    is_cache = isinstance(imported, _MUTABLE) and not imported
    return None if is_cache else _Variable(module, key, imported)


def _imported_value(source: str, key: str, now: object) -> object:
    """The literal that the source gives it. Failing that `now`, so that later changes count."""
    import ast

    def may_set(node: ast.AST) -> bool:
        if isinstance(node, ast.Name) and node.id == key:
            return isinstance(node.ctx, ast.Store) or isinstance(now, _MUTABLE)
        if isinstance(node, ast.alias):
            return (node.asname or node.name) in (key, "*")
        return isinstance(node, ast.Name) and node.id in _SETS_ANYTHING

    definitions = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
    try:
        statements = [each for each in ast.parse(source).body if not isinstance(each, definitions)]
        match [each for each in statements if any(map(may_set, ast.walk(each)))]:
            case [ast.Assign([ast.Name()], value) | ast.AnnAssign(value=ast.expr() as value)]:
                return ast.literal_eval(value)
    except (SyntaxError, TypeError, ValueError):
        pass
    return now


def _reads(fn: object) -> set[tuple[str, str]]:
    """The variables of local modules that its code names, less those that it may set itself."""
    reads: set[tuple[str, str]] = set()
    assigned: set[str] = set()
    waiting, met = [fn], {id(fn)}
    for value in waiting:
        if type(value) is not types.FunctionType:
            inner = _referents(value)
        elif naming.is_library(str(value.__globals__.get("__name__"))):
            inner = [content for _, content in cell_contents(value)]  # it may wrap the user's
        else:
            about = facts(value.__code__)
            if not _SETS_ANYTHING.isdisjoint(about.names):
                return set()
            assigned |= about.assigned
            inner = [content for _, content in cell_contents(value)]
            for variables, key in _named_by(value, inner.copy()):
                reads.add((str(variables.get("__name__")), key))
                inner.append(variables.get(key))
        for each in inner:
            if id(each) not in met and len(met) < MAX_OBJECTS:
                met.add(id(each))
                waiting.append(each)
    return {(module, key) for module, key in reads if key not in assigned}


def _named_by(function: types.FunctionType, cells: list[Any]) -> Iterator[tuple[Any, str]]:
    """Its globals, and the attributes that it may take from the local modules that it holds."""
    about, variables = facts(function.__code__), function.__globals__
    yield from ((variables, key) for key in about.globals)
    held = [*cells, *map(variables.get, about.globals)]
    held += [sys.modules.get(absolute(n, variables.get("__package__"))) for n in about.imports]
    modules = list(filter(_is_local, held))
    for module in modules:
        for key in about.names:
            if (value := vars(module).get(key, _ABSENT)) is not _ABSENT:
                yield vars(module), key
                if _is_local(value) and value not in modules:
                    modules.append(value)


def _referents(value: Any) -> list[Any]:
    """What may lead from a class, an instance, a wrapper or a small container to more code."""
    kind = type(value)
    if issubclass(kind, type):
        is_library = naming.is_library(str(value.__module__))
        return [] if is_library else [*vars(value).values(), *value.__bases__]
    if kind in _CONTAINERS:
        return gc.get_referents(value) if len(value) <= MAX_SEARCH_WIDTH else []
    is_wrapper = callable(value) or hasattr(kind, "__get__")
    if is_wrapper or not naming.is_library(str(kind.__module__)):
        return gc.get_referents(value)[:MAX_OBJECTS]
    return []
