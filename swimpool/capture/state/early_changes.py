"""Changes that were made before `import swimpool`, when nothing was watching.

There is no snapshot from before them, so the code has to tell. A variable counts as changed if
code that had run by then assigns to its name, or names it and fills some container.
"""

import dis
import itertools
import types
from collections.abc import Iterable, Mapping

from swimpool.capture.pickling.bytecode import facts
from swimpool.capture.state.reach import Module, Uses, find_reach

_WRITING_METHODS = frozenset(
    {"update", "append", "extend", "insert", "add", "setdefault", "pop", "remove", "clear", "sort"}
    | {"read", "read_dict", "fill", "setattr"}
)
_WRITING_OPERATIONS = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")


def mark_early_changes(
    early: Iterable[str], executed: list[tuple[types.CodeType, int]], tracked: Mapping[str, Module]
) -> set[str]:
    """`executed` is the script's code, with how far it had got. Returns the changed modules."""
    modules = {name: tracked[name] for name in early if name in tracked}
    for name, module in modules.items():
        _mark(name, [(module.code, len(module.code.co_code))], modules)
    _mark("__main__", executed, modules)
    return {
        name
        for name, each in modules.items()
        if any(part.makers for part in (each.snapshot, *(each.snapshot.members or {}).values()))
    }


def _mark(
    maker: str, executed: list[tuple[types.CodeType, int]], modules: dict[str, Module]
) -> None:
    steps = [
        each for code, end in executed for each in dis.get_instructions(code) if each.offset < end
    ]
    imported = {
        part for each in steps if "IMPORT_" in each.opname for part in str(each.argval).split(".")
    }
    near = frozenset(n for n in modules if n != maker and n.rpartition(".")[2] in imported)
    if not near:
        return
    named = {each.argval for each in steps if each.opcode in dis.hasname and "LOAD" in each.opname}
    named |= _original_names(steps, named)
    assigned = {each.argval for each in steps if each.opname == "STORE_ATTR"}
    filled = named if _fills(steps) else set()
    reach = find_reach(Uses(frozenset(named), near), modules)
    for name in reach.variables:
        for key in named & (modules[name].snapshot.members or {}).keys():
            for code in _called(modules[name], key):
                about = facts(code)
                assigned |= about.assigned | about.written
                filled = filled | set(about.names) if _fills(dis.get_instructions(code)) else filled
    for name in reach.variables.keys() - {maker}:
        snapshot = modules[name].snapshot
        for key, variable in (snapshot.members or {}).items():
            is_container = hasattr(type(variable.value), "__setitem__")
            if key in assigned or (key in filled and is_container):
                snapshot.makers[key] = maker
            elif key in reach.uses.names:
                for attribute in assigned & (variable.members or {}).keys():
                    variable.makers[attribute] = maker


def _original_names(steps: list[dis.Instruction], named: set[str]) -> set[str]:
    """Of what was imported under another name."""
    pairs = itertools.pairwise(steps)
    return {a.argval for a, b in pairs if a.opname == "IMPORT_FROM" and b.argval in named}


def _fills(steps: Iterable[dis.Instruction]) -> bool:
    return any(
        each.opname in _WRITING_OPERATIONS
        or (each.opcode in dis.hasname and each.argval in _WRITING_METHODS)
        for each in steps
    )


def _called(module: Module, key: str) -> list[types.CodeType]:
    """The code of a function with its inner functions, and of those that it names in its module."""
    found: list[types.CodeType] = []
    keys, members = [key], module.snapshot.members or {}
    variables = vars(module.snapshot.value)
    for each in keys:
        value = members[each].value
        if isinstance(value, types.FunctionType) and value.__globals__ is variables:
            keys += [n for n in facts(value.__code__).globals if n in members and n not in keys]
            found.append(value.__code__)
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return found
