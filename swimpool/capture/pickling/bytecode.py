"""What a function's code and closure refer to. Code is immutable, so it is studied only once."""

import dis
import marshal
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from swimpool.capture.lru import Lru

MAX_CODE_OBJECTS = 4096
ANY_MODULE = "*"  # stands for an import whose target is known only when it runs
DYNAMIC_IMPORTS = ("import_module", "__import__")

_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL")
_FIRST_LINE = "__firstlineno__"
_IS_FUNCTION = 1  # the flag CO_OPTIMIZED, which the body of a class lacks

# A deferred annotation holds the whole dictionary of its class, with all that Python caches there.
_NO_CLASS_BODY: dict[str, Any] = {}


class Facts(NamedTuple):
    code: CodeType  # held, so that its id is not reused
    data: bytes
    globals: tuple[str, ...]  # read or written, in the order of first use
    written: frozenset[str]
    names: tuple[str, ...]  # of globals and attributes
    imports: tuple[str, ...]  # relative ones start with dots
    assigned: frozenset[str]  # attributes
    key: object  # what to fingerprint: the code itself, unless it holds line numbers


# By identity, because code from different files can compare equal.
_facts: Lru[int, Facts] = Lru(MAX_CODE_OBJECTS)


def facts(code: CodeType) -> Facts:
    found = _facts.get(id(code))
    if found is None:
        found = _study(code)
        _facts.put(id(code), found)
    return found


def _study(code: CodeType) -> Facts:
    used: list[str] = []
    written: set[str] = set()
    assigned: set[str] = set()
    names = list(code.co_names)
    imports = [ANY_MODULE] if any(name in names for name in DYNAMIC_IMPORTS) else []
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, each in enumerate(instructions):
        if each.opname in _READS + _WRITES:
            used.append(each.argval)
        if each.opname in _WRITES:
            written.add(each.argval)
        if each.opname == "STORE_ATTR":
            assigned.add(each.argval)
        if each.opname == "IMPORT_NAME":
            level, members = instructions[index - 2].argval, instructions[index - 1].argval
            imports += imported("." * level + each.argval, members or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = facts(constant)
            used += inner.globals
            written |= inner.written
            assigned |= inner.assigned
            names += inner.names
            imports += inner.imports
    return Facts(
        code,
        marshal.dumps(code),
        tuple(dict.fromkeys(used)),
        frozenset(written),
        tuple(dict.fromkeys(names)),
        tuple(imports),
        frozenset(assigned),
        _without_line_numbers(code) if _FIRST_LINE in names else code,
    )


def _without_line_numbers(code: CodeType) -> object:
    """From Python 3.13 on, the body of a class has the number of its first line as a constant."""

    def key(constant: object) -> object:
        return facts(constant).key if isinstance(constant, CodeType) else constant

    if code.co_flags & _IS_FUNCTION:
        return code.replace(co_consts=tuple(map(key, code.co_consts)))
    steps: list[object] = []
    for each in dis.get_instructions(code):  # constants by value, since the line shifts the others
        if each.opname == "STORE_NAME" and each.argval == _FIRST_LINE:
            steps.pop()
        steps.append((each.opname, key(each.argval) if each.opcode in dis.hasconst else each.arg))
    variables = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return variables, code.co_exceptiontable, tuple(steps)


def cell_contents(function: FunctionType) -> tuple[tuple[int, Any], ...]:
    contents = []
    for index, cell in enumerate(function.__closure__ or ()):
        is_class_body = function.__code__.co_freevars[index] == "__classdict__"
        try:
            contents.append((index, _NO_CLASS_BODY if is_class_body else cell.cell_contents))
        except ValueError:  # not assigned yet
            continue
    return tuple(contents)


def is_singledispatch(value: Any) -> bool:
    is_function = type(value) is FunctionType
    return is_function and value.__code__.co_qualname == "singledispatch.<locals>.wrapper"


def imported(module: str, members: tuple[str, ...] | list[str]) -> list[str]:
    """The modules that `from module import members` may load."""
    prefix = module if module.endswith(".") else module + "."
    return [module, *(prefix + member for member in members)]


def absolute(name: str, package: str | None) -> str:
    rest = name.lstrip(".")
    level = len(name) - len(rest)
    if not level:
        return name
    base = (package or "").rsplit(".", level - 1)[0]
    return f"{base}.{rest}".strip(".")
