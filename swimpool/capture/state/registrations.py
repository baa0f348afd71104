"""What importing a local module adds to an installed library, as far as its text shows.

A function that uses an xarray accessor or a codec does not name the module that registered it. A
worker must import that module all the same, and its code must count.
"""

import ast
import re
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

from swimpool.capture import naming
from swimpool.capture.sources import syntax
from swimpool.capture.sources.imports import Source
from swimpool.capture.state.members import attributes

_VERBS = r"(?i:register)|define|def_unit|load_definitions|overload_|\boverload\b|copyreg|setattr"
# Most modules have nothing that looks like this, and are not parsed.
_MAY_REGISTER = re.compile(rf"(?m)(?:{_VERBS})[\w.]*\(|^[ \t]*(?!self\.)\w+\.[\w.]+(?:\[.*\])? *= ")
_PROCESS_AFFAIRS = frozenset({"atexit", "faulthandler", "os", "sys", "warnings", "swimpool"})


class Registration(NamedTuple):
    """A registration matters to code that uses this package, or that mentions this name."""

    package: str | None = None
    name: str | None = None

    def concerns(self, packages: Set[str], names: Set[str]) -> bool:
        return self.package in packages or self.name in names


_OF_CODEC = {Registration(name=name) for name in ("encode", "decode", "open", "read_text")}


def registrations(source: Source, variables: Mapping[str, Any]) -> frozenset[Registration]:
    if not _MAY_REGISTER.search(source.text.decode(errors="replace")):
        return frozenset()
    nodes, found = syntax.run_at_import(source.text, follow_calls=True), set[Registration]()
    defined = {each.name for each in nodes if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    for node in nodes:
        if isinstance(node, ast.Call):
            found.update(_by_call(node.func, node.args, variables))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.update(*(_by_call(each, [], variables) for each in node.decorator_list))
        elif isinstance(node, ast.Assign) and _holds_code(node.value, defined):
            found.update(*(_by_patch(each, variables) for each in node.targets))
    return frozenset(found)


def _by_call(
    function: ast.expr, arguments: list[ast.expr], variables: Mapping[str, Any]
) -> set[Registration]:
    words = list(_words(function))
    path = ".".join(words)
    if not re.search(_VERBS, path) or path.endswith("matplotlib_converters"):
        return set()
    if path == "setattr" and arguments:
        words = list(_words(arguments[0]))
    package = _package(words, variables)
    if package is None:
        return set()
    if package == "codecs":
        return _OF_CODEC
    if package == "copyreg":  # results may be of the class, wherever it comes from
        return {Registration(_package(list(_words(each)), variables)) for each in arguments[:1]}
    if "accessor" in path and arguments and isinstance(arguments[0], ast.Constant):
        return {Registration(name=str(arguments[0].value))}
    return {Registration(package)}


def _by_patch(target: ast.expr, variables: Mapping[str, Any]) -> set[Registration]:
    """Such as `pandas.DataFrame.smooth = smooth`."""
    words = list(_words(target))
    package = None if isinstance(target, ast.Name) else _package(words, variables)
    return {Registration(package, getattr(target, "attr", None))} if package else set()


def _holds_code(value: ast.expr, defined: Set[str]) -> bool:
    """Whether it names a lambda or a definition of the module's. Other values are settings."""
    return any(
        isinstance(node, ast.Lambda) or (isinstance(node, ast.Name) and node.id in defined)
        for node in ast.walk(value)
    )


def _words(node: ast.expr) -> Iterator[str]:
    """The names in a chain such as `a.b().c[0]`, from the left."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Attribute):
        yield from _words(node.value)
        yield node.attr
    elif isinstance(node, ast.Call | ast.Subscript):
        yield from _words(node.func if isinstance(node, ast.Call) else node.value)


def _package(words: list[str], variables: Mapping[str, Any]) -> str | None:
    """The installed package to which the first name of a chain belongs."""
    if not words or words[0] not in variables:
        return None
    value = variables[words[0]]
    if issubclass(type(value), types.ModuleType):
        home = attributes(value).get("__name__")
    elif issubclass(type(value), type | types.FunctionType | types.BuiltinFunctionType):
        home = value.__module__
    else:
        home = attributes(value).get("__module__") or type(value).__module__
    package = str(home).partition(".")[0].lstrip("_")
    is_installed = naming.is_library(str(home)) and package != "builtins"
    return package if is_installed and package not in _PROCESS_AFFAIRS else None
