"""Finds the statements in a script that look like settings, and tells which of them have run."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from swimpool.capture.sources.syntax import last_name

Step = str | tuple[Any]  # an attribute's name, or a key in a tuple

_NATIVE = ("ctypes", "CDLL", "()")  # the steps to any library that is loaded with ctypes

_SETTER = re.compile(
    r"set|set_\w+|set(?!diff|xor|up|p$|attr|default$|item)\w+|configure|(en|dis)able_\w+|use_\w+"
)
_LOADERS = ("CDLL", "LoadLibrary", "load_library")
_NATIVE_SETTER = re.compile(r"(^|_)(set|init|config)", re.IGNORECASE)
_HOLDS_SETTINGS = re.compile(r"conf|cfg|setting|option|param|default|context|^rc", re.IGNORECASE)
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_LOOPS = ast.For, ast.AsyncFor, ast.While
_HARMLESS = (
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Tuple, ast.Load),
    *(ast.Compare, ast.cmpop, ast.BoolOp, ast.boolop, ast.UnaryOp, ast.unaryop),
)


class Statement(NamedTuple):
    line: int
    steps: tuple[Step, ...]  # from the top-level package to what is assigned to, or called
    is_assignment: bool  # and one whose target can be found again without calling anything
    text: str  # of the target, as the script spells it
    key: str  # a call's first argument, if that is a string

    @property
    def dotted(self) -> str:
        parts = (step if isinstance(step, str) else str(step[0]) for step in self.steps)
        return ".".join(parts)

    @property
    def is_native(self) -> bool:
        return self.steps[:-1] == _NATIVE

    def as_native(self) -> "Statement":
        return self._replace(steps=(*_NATIVE, self.steps[-1]))


class Script:
    def __init__(self, source: str) -> None:
        self._tree = tree = ast.parse(source)
        nodes = list(ast.walk(tree))
        self._bindings = Counter(name for node in nodes if (name := _bound_by(node)))
        for loop in (node for node in nodes if isinstance(node, _LOOPS)):
            self._bindings.update(name for node in ast.walk(loop) if (name := _bound_by(node)))
        self._find_aliases(nodes)
        self._functions: dict[str, list[Any]] = {}  # a class's name leads to its `__init__`
        for node in nodes:
            if isinstance(node, _FUNCTIONS):
                self._functions.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.ClassDef):
                inits = [each for each in node.body if getattr(each, "name", "") == "__init__"]
                self._functions.setdefault(node.name, []).extend(inits)
        self._found = {node: found for node in nodes if (found := self._statements(node))}
        self.statements = {each for found in self._found.values() for each in found}

    def have_run(self, frames: Iterable[Any]) -> set[Statement]:
        """The statements that have run or may have, given the script's active frames."""
        found: set[Statement] = set()
        for frame in frames:
            for body in self._bodies(frame.f_code):
                names = {**frame.f_globals, **frame.f_locals}
                found.update(self._walk(body, frame.f_lineno, names, set()))
        return found

    def run_in_calls(self, frames: Iterable[Any]) -> set[Statement]:
        """The statements in functions that the script passes around, and in what these call."""
        called = {node.func for node in ast.walk(self._tree) if isinstance(node, ast.Call)}
        handed = {last_name(node) for node in ast.walk(self._tree) if node not in called}
        handed -= {frame.f_code.co_name for frame in frames}
        functions = [each for name in handed for each in self._functions.get(name, ())]
        return {s for each in functions for s in self._walk(each.body, math.inf, {}, {each})}

    def _bodies(self, code: Any) -> list[list[ast.stmt]]:
        if code.co_name == "<module>":
            return [self._tree.body]
        return [
            each.body
            for each in self._functions.get(code.co_name, ())
            if min(node.lineno for node in [each, *each.decorator_list]) == code.co_firstlineno
        ]

    def _walk(
        self, body: list[Any], now: float, names: Mapping[str, Any], met: set[Any]
    ) -> Iterator[Statement]:
        """What runs in a block before the line `now`. `met` are the functions already walked."""
        for node in body:
            start = getattr(node, "pattern", node)  # a `case` has no line of its own
            if start.lineno > now:
                return
            if isinstance(node, _FUNCTIONS):
                continue
            is_current = now <= (node.body[-1] if start is not node else node).end_lineno
            blocks = [getattr(node, field, []) for field in ("body", "handlers", "cases")]
            blocks += [getattr(node, field, []) for field in ("orelse", "finalbody")]
            if isinstance(node, ast.If):
                in_body = now <= (node.body[-1].end_lineno or 0)
                taken = in_body if is_current else self._truth(node.test, names)
                blocks = blocks if taken is None else [node.body if taken else node.orelse]
            elif isinstance(node, ast.With) and is_current:
                yield from self._found.get(node, ())
            elif not any(blocks) and not is_current:
                yield from self._found.get(node, ())
                yield from self._walk_callees(node, names, met)
            for block in blocks:  # the end of a loop may have run in an earlier round
                yield from self._walk(
                    block, math.inf if isinstance(node, _LOOPS) else now, names, met
                )

    def _walk_callees(
        self, statement: ast.AST, names: Mapping[str, Any], met: set[Any]
    ) -> Iterator[Statement]:
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            for function in self._functions.get(last_name(call.func), ()):
                if function not in met:
                    met.add(function)
                    yield from self._walk(function.body, math.inf, names, met)

    def _truth(self, test: ast.expr, names: Mapping[str, Any]) -> bool | None:
        """A condition's value, if it calls nothing and its variables were only ever bound once."""
        for node in ast.walk(test):
            if not isinstance(node, _HARMLESS) or self._bindings[getattr(node, "id", "")] > 1:
                return None
        try:
            return bool(eval(compile(ast.Expression(test), "", "eval"), dict(names)))
        except Exception:
            return None

    def _find_aliases(self, nodes: list[ast.AST]) -> None:
        """The names that stand for something imported, and for nothing else in the script."""
        imported = {}
        for node in nodes:
            for each in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.ImportFrom):
                    imported[each.asname or each.name] = f"{node.module}.{each.name}"
                else:
                    top = each.name.partition(".")[0]
                    imported[each.asname or top] = each.name if each.asname else top
        self._aliases: dict[str, tuple[Step, ...]] = {
            name: tuple(path.split("."))
            for name, path in imported.items()
            if not self._bindings[name]
        }
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) if self._bindings[name] == 1:
                    if steps := self._steps(value):
                        self._aliases[name] = steps

    def _steps(self, node: ast.AST) -> tuple[Step, ...]:
        """The path from an imported name to this node, or else empty. A call is the step "()"."""
        step: Step
        match node:
            case ast.Name(name):
                return self._aliases.get(name, ())
            case ast.Attribute(owner, attribute):
                step = attribute
            case ast.Subscript(owner, ast.Constant(key)):
                step = (key,)
            case ast.Subscript(owner):
                step = "[]"
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name) as owner, [], []) if (
                name.startswith("get") and _HOLDS_SETTINGS.search(name)
            ):
                step = "()"
            case ast.Call(loader) if last_name(loader) in _LOADERS:
                return _NATIVE
            case _:
                return ()
        steps = self._steps(owner)
        return steps and (*steps, step)

    def _statements(self, node: ast.AST) -> list[Statement]:
        match node:
            case ast.Assign(targets, value):
                inner = [each for target in targets for each in getattr(target, "elts", [target])]
                found = list(map(self._assignment, inner))
                if isinstance(value, ast.Call) and last_name(value.func).startswith("set_"):
                    found.append(self._call(value))  # which returns the old setting
            case ast.AugAssign(target) | ast.AnnAssign(target, value=ast.expr()):
                found = [self._assignment(target)]
            case ast.Expr(value):
                found = [self._call(value)]
            case ast.With(items):
                found = [self._call(item.context_expr) for item in items]
            case _:
                found = []
        return [each for each in found if each is not None]

    def _assignment(self, target: ast.expr) -> Statement | None:
        steps = () if isinstance(target, ast.Name) else self._steps(target)
        if not steps or steps[: len(_NATIVE)] == _NATIVE:  # `argtypes` travel with the library
            return None
        is_plain = "()" not in steps and "[]" not in steps
        return Statement(target.lineno, steps, is_plain, ast.unparse(target), "")

    def _call(self, call: ast.expr) -> Statement | None:
        if not isinstance(call, ast.Call) or len(steps := self._steps(call.func)) < 2:
            return None
        owner, name = str(steps[-2]), str(steps[-1])
        text = f"{ast.unparse(call.func)}(...)"
        if steps[:-1] == _NATIVE and _NATIVE_SETTER.search(name):
            return Statement(call.lineno, steps, False, text, "")
        if not (_SETTER.fullmatch(name) or (name == "update" and _HOLDS_SETTINGS.search(owner))):
            return None
        key = ""
        match call.args:
            case [ast.Constant(str(first)), *_]:
                key = first
            case [ast.Name(), _, *_] if name not in ("set", "update") and "option" not in name:
                return None  # it changes its first argument, as `set_node_attributes(graph, ...)`
        return Statement(call.lineno, steps, False, text, key)


def _bound_by(node: ast.AST) -> str | None:
    """The variable that it binds, imports aside."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return node.name
    return node.arg if isinstance(node, ast.arg) else None
