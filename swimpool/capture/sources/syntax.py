"""What the text of a module says, without its comments and layout."""

import ast
import contextlib
import os
import pathlib
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from swimpool.capture.pickling.bytecode import ANY_MODULE, DYNAMIC_IMPORTS, absolute, imported
from swimpool.stealing.ids import digest

ANY_FILE = "**"  # like ANY_MODULE, for code that runs a file without importing it

_RUNS_FILES = (
    *({name} for name in ("spec_from_file_location", "SourceFileLoader", "run_path", "run_module")),
    {"exec", "open"},
    {"exec", "read_text"},
)

_READER = r"(?:_*(?:load|read|scan|open|parse|genfrom|from_?file)\w*|File|Dataset|getdata)"
_TOP_LEVEL_LINE = re.compile(rb"^[a-zA-Z_]", re.MULTILINE)
_TOP_LEVEL_READ = re.compile(rf"\b{_READER}\s*\(".encode())
_WRITING_MODE = re.compile(r"[rbt]*[wax+][bt+-]*")
# Calling these again, to find out which file was meant, does no harm.
_PATH_FUNCTIONS = frozenset(
    {"join", "dirname", "abspath", "realpath", "expanduser", "str", "format", "getcwd", "cwd"}
    | {"Path", "resolve", "absolute", "joinpath", "with_name", "with_suffix"}
)


class Parsed(NamedTuple):
    digest: bytes
    imports: tuple[str, ...]


def parse(text: bytes, package: str | None = None) -> Parsed:
    tree = _tree(text)
    if tree is None:  # importing it will say so
        return Parsed(digest(text), ())
    found: list[str] = []
    names: set[str] = set()
    for node in ast.walk(tree):
        found += _imported_by(node)
        if isinstance(node, ast.ImportFrom):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Name | ast.Attribute):
            names.add(last_name(node))
    found += wildcards(names)
    try:
        dumped = ast.dump(tree).encode("utf-8", "surrogatepass")
    except (RecursionError, ValueError):  # generated code with endless formulas or numbers
        dumped = text
    return Parsed(digest(dumped), tuple(absolute(name, package) for name in found))


def is_same_code(text: bytes, other: bytes | None) -> bool:
    return text == other or (other is not None and parse(text).digest == parse(other).digest)


def wildcards(names: set[str] | frozenset[str]) -> list[str]:
    """What code that uses these names may load, besides what its import statements tell."""
    if any(map(names.issuperset, _RUNS_FILES)):
        return [ANY_MODULE, ANY_FILE]
    return [] if names.isdisjoint(DYNAMIC_IMPORTS) else [ANY_MODULE]


def imports_in(text: bytes, package: str | None) -> tuple[str, ...]:
    """What its import statements name, including those in strings that it may `exec`.

    Every element does this as it starts, and the tree of a generated module can take 300 times its
    size in memory. So the top-level statements after the last import are left out.
    """
    runs_strings = b"exec(" in text
    rest = _TOP_LEVEL_LINE.search(text, text.rfind(b"import") + 1)
    head = _tree(text[: rest.start()]) if rest else None
    nodes: list[ast.AST | None] = [head or _tree(text)]
    for node in filter(None, nodes):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            nodes += [_tree(line.strip()) for line in node.value.splitlines() if "import" in line]
        children = ast.iter_child_nodes(node)
        nodes += [each for each in children if runs_strings or not isinstance(each, ast.expr)]
    return tuple(absolute(name, package) for node in nodes for name in _imported_by(node))


def _imported_by(node: object) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return imported("." * node.level + (node.module or ""), [each.name for each in node.names])
    return []


def files_read(text: bytes, variables: Mapping[str, Any]) -> list[str]:
    """The paths in calls such as `h5py.File(PATH)` that a module made as it was imported."""
    nodes = run_at_import(text) if _TOP_LEVEL_READ.search(text) else []
    calls = (node for node in nodes if isinstance(node, ast.Call))
    paths = (_path(each, variables) for call in calls for each in _read_by(call))
    return [os.path.abspath(path) for path in paths if path]


def run_at_import(text: bytes, *, follow_calls: bool = False) -> list[ast.AST]:
    """The nodes outside of functions and of `if __name__ == ...`.

    With `follow_calls`, also those in the module's functions that these call.
    """
    tree, bodies = _tree(text), {}
    nodes: list[ast.AST] = [tree] if tree else []
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            bodies[node.name] = node.body
            nodes += node.decorator_list
        elif isinstance(node, ast.If) and "__name__" in ast.unparse(node.test):
            nodes += node.orelse
        elif not isinstance(node, ast.Lambda):
            nodes += ast.iter_child_nodes(node)
        if follow_calls and isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            nodes += bodies.pop(node.func.id, ())
    return nodes


def _tree(text: bytes | str) -> ast.Module | None:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the import has given them
        return ast.parse(text)
    return None


def _read_by(call: ast.Call) -> list[ast.expr]:
    """The expressions that may name a file which the call reads."""
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    texts = (str(each.value) for each in given if isinstance(each, ast.Constant))
    if not re.fullmatch(_READER, last_name(call.func)) or any(map(_WRITING_MODE.fullmatch, texts)):
        return []
    return given[:1] + ([call.func.value] if isinstance(call.func, ast.Attribute) else [])


def _path(expression: ast.expr, variables: Mapping[str, Any]) -> str | None:
    calls = (node for node in ast.walk(expression) if isinstance(node, ast.Call))
    if all(last_name(call.func) in _PATH_FUNCTIONS for call in calls):
        with contextlib.suppress(Exception):  # its variables may be gone
            value = eval(compile(ast.Expression(expression), "<path>", "eval"), dict(variables))
            return str(value) if isinstance(value, str | pathlib.PurePath) else None
    return None


def last_name(node: object) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
