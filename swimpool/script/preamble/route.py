"""What the source says of the script's route to `Pool()`, given the stack on arriving there."""

import ast
import inspect
import itertools
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from swimpool.capture import naming
from swimpool.capture.sources.syntax import last_name

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# These depend only on what they are given.
_PURE_CALLS = ("len", "int", "float", "str", "range", "lower", "startswith", "endswith")
_FIXED_NAMES = {"__name__", "sys", "argv", *_PURE_CALLS}
# Any other library between the user's frames may leave the call out, as a cache on disk does.
_ALWAYS_CALLING = ("contextlib", "asyncio", "runpy", "importlib", "click", "typer")
_EXITS = ("exit", "quit", "_exit", "SystemExit")
_REPORTERS = ("print", "debug", "info", "warning")
# These change nothing.
_PLAIN_CALLS = ("get", "getenv", "getpid", "gethostname", "format", "int", "str")


class Step(NamedTuple):
    """A call that is under way."""

    module: str
    caller: str  # the module that called this one's function
    line: str
    tree: ast.Module
    around: list[ast.expr | ast.stmt | ast.excepthandler]  # the nodes that hold it, outermost first

    @property
    def scope(self) -> ast.AST:
        return next((node for node in self.around[::-1] if isinstance(node, _SCOPES)), self.tree)


def frames_to_pool() -> list[FrameType]:
    """The user's frames, from the caller of `Pool()` outwards. There are none in `swimpool sh`."""
    stack = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    modules = list(map(_module, stack))
    if "swimpool.script.pool" not in modules[:-1]:
        return []
    first = modules.index("swimpool.script.pool") + 1
    first += modules[first] == "swimpool.multiprocessing.pool"
    package = modules[first].partition(".")[0]  # which counts even if it is installed
    return [
        frame
        for frame, module in zip(stack[first:], modules[first:], strict=True)
        if module.partition(".")[0] == package or not naming.is_library(module)
    ]


def source_of(frame: FrameType) -> str:
    return "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))


def parse(source: str | bytes) -> ast.Module:
    """Source that does not compile counts as empty."""
    with warnings.catch_warnings(action="ignore"):  # Python has given them already
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])


def steps_of(frames: list[FrameType]) -> list[Step]:
    trees = {source: parse(source) for source in set(map(source_of, frames))}
    steps = []
    for frame in frames:
        tree, at = trees[source_of(frame)], inspect.getframeinfo(frame, 0).positions
        line = (at and at.lineno) or 0
        start = line, (at and at.col_offset) or 0
        end = (at and at.end_lineno) or 0, (at and at.end_col_offset) or 0
        around = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.expr | ast.stmt | ast.excepthandler)
            and (node.lineno, node.col_offset) <= start
            and end <= _end(node)
        ]
        text = linecache.getline(frame.f_code.co_filename, line).strip()
        steps.append(Step(_module(frame), _module(frame.f_back), text, tree, around))
    return steps


def is_certain(steps: list[Step]) -> bool:
    """Whether every process with this command line comes this way, and names the same run."""
    if not steps or steps[-1].module != "__main__" or sys.flags.inspect:
        return False
    if not all(step.around and not _has_choice(step) for step in steps):
        return False
    for step, outer in itertools.pairwise(steps):
        if step.caller != outer.module and step.caller.partition(".")[0] not in _ALWAYS_CALLING:
            return False
    call = steps[0].around[-1]
    return isinstance(call, ast.Call) and all(
        isinstance(keyword.value, ast.Constant)
        for keyword in call.keywords
        if keyword.arg in ("run", None)
    )


def texts_used(tree: ast.Module, scope: ast.AST, *, is_imported: bool = False) -> set[str]:
    """The strings in a scope and in the functions that it calls by name.

    Left out are those that are only printed, logged or tested with `in`, at once or by way of a
    variable. If the module `is_imported`, others may use its variables.
    """
    functions = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    read = set(_variables_read(tree))
    found, waiting = set(), list(ast.iter_child_nodes(scope))
    while waiting:
        match node := waiting.pop():
            case ast.Constant(str(text)):
                found.add(text)
            case ast.Assign([ast.Name(name)], value) if name not in read and not is_imported:
                if _is_plain(value):
                    continue
            case ast.Call(ast.Name(name)) if name in functions:
                waiting += functions.pop(name).body
        if not isinstance(node, _SCOPES) and not _only_shows(node):
            waiting += ast.iter_child_nodes(node)
    return found


def _variables_read(tree: ast.AST) -> Iterator[str]:
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif not _only_shows(node):
            waiting += ast.iter_child_nodes(node)


def _only_shows(node: ast.AST) -> bool:
    match node:
        case ast.Call(func, args) if last_name(func) in _REPORTERS:
            # What is printed may be the sweep itself, as in print(sum(pool.map(f, inputs[index]))).
            return all(map(_is_plain, args))
        case ast.Compare(ast.Constant(), [ast.In() | ast.NotIn()]):
            return True
    return False


def _is_plain(value: ast.expr) -> bool:
    """Whether working it out does nothing else."""
    return _calls(value) <= set(_PLAIN_CALLS)


def _has_choice(step: Step) -> bool:
    """Whether something other than the command line decides if the call is reached."""
    fixed, call = _fixed_names(step.tree), step.around[-1]
    for node in step.around:
        match node:
            case ast.If(test) | ast.IfExp(test) | ast.Match(test) | ast.While(test):
                tests = [test]
            case ast.For(iter=source):
                tests = [source]
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                tests = [x for each in node.generators for x in (each.iter, *each.ifs)]
            case ast.BoolOp(values=values):
                tests = values[:-1]
            case ast.Try() if set(node.handlers + node.orelse) & set(step.around):
                return True
            case _:
                continue
        if not all(test in step.around or _is_fixed(test, fixed) for test in tests):
            return True
    exiting = {
        node.name
        for node in ast.walk(step.tree)
        if isinstance(node, ast.FunctionDef) and any(map(_is_exit, _ways_out(node, fixed, set())))
    }
    ways = _ways_out(step.scope, fixed, exiting)
    return any(_end(node) <= (call.lineno, call.col_offset) for node in ways)


def _ways_out(parent: ast.AST, fixed: set[str], exiting: set[str]) -> Iterator[ast.expr | ast.stmt]:
    """Where a scope may be left without an error. `exiting` names functions that may exit."""
    for node in ast.iter_child_nodes(parent):
        match node:
            case ast.If(test, body, orelse) if _is_fixed(test, fixed):
                # The same branch is always taken, so only a choice within it counts.
                rest = [each for each in body + orelse if not _always_leaves(each)]
                yield from _ways_out(ast.Module(rest, []), fixed, exiting)
                continue
            case ast.Call(func) if last_name(func) in exiting:
                yield node
            case ast.stmt() | ast.Call() if _always_leaves(node):
                yield node
        if not isinstance(node, _SCOPES):
            yield from _ways_out(node, fixed, exiting)


def _always_leaves(node: ast.AST) -> bool:
    return isinstance(node, ast.Return | ast.Continue | ast.Break) or _is_exit(node)


def _is_exit(node: ast.AST) -> bool:
    """Whether it ends the script, other than with a message or an error's status."""
    match node:
        case ast.Raise(ast.Name("SystemExit")):
            return True
        case (ast.Call() as call) | ast.Expr(ast.Call() as call) | ast.Raise(ast.Call() as call):
            match call.args:
                case [ast.JoinedStr()]:
                    return False
                case [ast.Constant(status)] if status:
                    return False
            return last_name(call.func) in _EXITS
    return False


def _fixed_names(tree: ast.Module) -> set[str]:
    """The variables whose values follow from the command line."""
    given = _FIXED_NAMES | ({"args"} if "parse_args" in _calls(tree) else set())
    fixed, others = set(given), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            is_parsed = (
                isinstance(node.value, ast.Call) and last_name(node.value.func) == "parse_args"
            )
            names = _names(node.targets)
            if is_parsed or (_names([node.value]) & fixed and _is_fixed(node.value, fixed)):
                fixed |= names
            else:
                others |= names
    return fixed - (others - given)


def _is_fixed(value: ast.expr, fixed: set[str]) -> bool:
    """A call may look at the world, as `args.output.exists()` does."""
    return _names([value]) <= fixed and _calls(value) <= set(_PURE_CALLS)


def _calls(tree: ast.AST) -> set[str]:
    return {last_name(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}


def _names(trees: Iterable[ast.AST]) -> set[str]:
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _module(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""


def _end(node: ast.expr | ast.stmt | ast.excepthandler) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
