"""Where a thread is in the script, in terms that hold under another seed."""

import dis
import functools
import inspect
import sys
import threading
from pathlib import PurePath
from types import CodeType, FrameType
from typing import NamedTuple

from swimpool.capture import naming
from swimpool.capture.pickling.steps import ATOMS, is_numpy_number

MAX_CODE_OBJECTS = 256
MAX_PLAIN_ITEMS = 64
RUNNER = "swimpool.worker.runner"  # below it, a stack has the calls that happen to wait there
LOADER = "swimpool.capture.loader"


class Position(NamedTuple):
    text: str  # the script's active functions, their loop variables, and a task's arguments
    is_exact: bool  # false if the text may be the same for another turn of a loop, or another task


class _Loop(NamedTuple):
    start: int
    stop: int
    variables: tuple[str, ...]  # none for a `while`


def position() -> Position:
    words: list[object] = []
    is_exact, frame = True, inspect.currentframe()
    in_thread = threading.current_thread() is not threading.main_thread()
    while frame and _module_of(frame) != RUNNER:
        if _is_users(frame):
            code = frame.f_code
            loops = [loop for loop in _loops(code) if loop.start <= frame.f_lasti < loop.stop]
            names = [name for loop in loops for name in loop.variables]
            if in_thread or _may_be_a_task(frame):
                names += code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            values = [frame.f_locals.get(name, frame.f_globals.get(name)) for name in names]
            words += [code.co_qualname, *filter(_is_plain, values)]
            is_exact &= all(map(_is_plain, values)) and all(loop.variables for loop in loops)
        frame = frame.f_back
    return Position(ascii(words), is_exact)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_users(frame: FrameType) -> bool:
    return not naming.is_library(_module_of(frame))


def _may_be_a_task(frame: FrameType) -> bool:
    """Whether its caller is a library, which may be in a loop. A worker's loop is over calls."""
    caller = frame.f_back
    return not (caller and (_is_users(caller) or _module_of(caller) in (RUNNER, LOADER)))


def _is_plain(value: object) -> bool:
    if type(value) is tuple or type(value) is list:
        return len(value) <= MAX_PLAIN_ITEMS and ATOMS.issuperset(map(type, value))
    if type(value) is int:
        return value.bit_length() <= 1024  # a much longer one has no repr
    return type(value) in ATOMS or is_numpy_number(type(value)) or isinstance(value, PurePath)


@functools.lru_cache(MAX_CODE_OBJECTS)
def _loops(code: CodeType) -> list[_Loop]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    loops = []
    for at, step in enumerate(steps):
        if step.opname == "PUSH_EXC_INFO" and sys.version_info >= (3, 12):
            # The rest are exception handlers. They may belong to any loop, or to none.
            return [*loops, _Loop(step.offset, sys.maxsize, ())]
        if step.opname == "FOR_ITER":
            loops.append(_Loop(step.offset, step.argval, _targets(steps[at + 1 :])))
        elif "JUMP_BACKWARD" in step.opname:
            target = next(each for each in steps if each.offset >= step.argval)
            if target.opname != "FOR_ITER":
                loops.append(_Loop(target.offset, step.offset, ()))
    return loops


def _targets(steps: list[dis.Instruction]) -> tuple[str, ...]:
    """The variables that are assigned by the first of these steps."""
    names: list[str] = []
    for step in steps:
        if step.opname == "STORE_FAST_LOAD_FAST":
            return *names, step.argval[0]
        if step.opname.startswith("STORE_"):
            names += step.argval if type(step.argval) is tuple else [step.argval]
        elif not step.opname.startswith("UNPACK_"):
            break
    return tuple(names)
