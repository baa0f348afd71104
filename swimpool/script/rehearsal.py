"""`check_resume`: interrupts and resumes a call on this machine, to test its checkpoints."""

import os
import reprlib
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from swimpool import long_calls, process
from swimpool.capture.call_states import dump_state, load_state
from swimpool.capture.capturer import key_of
from swimpool.capture.code import Code
from swimpool.capture.describing import name_of
from swimpool.script.pool import Pool

LATE_STOPS = 2  # that are tried, besides the first
MAX_PARTS = 10_000  # of a container, that are searched for the difference

P = ParamSpec("P")
T = TypeVar("T")


def check_resume(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Returns `fn(*args, **kwargs)`, having checked that it gives the same when it is resumed.

    The call runs once to its end. Then new processes go on from its first checkpoint and from two
    later ones. AssertionError is raised if a result differs. It takes up to four times as long as
    the call, so give it a small case.
    """
    if process.is_worker:
        raise RuntimeError("check_resume starts processes of its own, so use it in the script")
    call, name, code = partial(fn, *args, **kwargs), name_of(fn), Code()
    with tempfile.TemporaryDirectory(prefix="swimpool-") as folder:
        expected, stops = _in_new_process(partial(_record, call, folder))
        if not stops:
            raise AssertionError(f"{name} never called swimpool.checkpoint, so nothing was checked")
        for step in stops:
            try:
                found = _in_new_process(partial(_resume, call, folder, step))
            except Exception as error:
                error.add_note(f"swimpool: {name} was resumed from its checkpoint number {step:,}.")
                raise
            if difference := _difference(found, expected, code):
                raise AssertionError(
                    f"resumed from its checkpoint number {step:,}, {name} returns {difference}. Is "
                    "a variable, a counter or a random generator missing from the state? Is "
                    "anything drawn or reset after swimpool.restore()? Is the workdir, which may "
                    "be a step ahead of the state, taken as it is? Or does the result hold a time "
                    "or a path?"
                )
    result: T = expected
    return result


def _difference(found: Any, expected: Any, code: Code, where: str = "") -> str:
    """The first place at which they differ in content, if there is one."""
    if key_of(len, (found,), {}, code) == key_of(len, (expected,), {}, code):
        return ""
    parts, wanted = _parts(found), _parts(expected)
    for place in parts if parts.keys() == wanted.keys() else ():
        if inner := _difference(parts[place], wanted[place], code, where + place):
            return inner
    at = f" at {where}" * bool(where)
    return f"{reprlib.repr(found)} in place of {reprlib.repr(expected)}{at}"


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in islice(value.items(), MAX_PARTS)}
    if isinstance(value, list | tuple) or (
        hasattr(value, "tolist") and getattr(value, "shape", None)
    ):
        return {f"[{at}]": item for at, item in enumerate(islice(value, MAX_PARTS))}
    return {f".{name}": item for name, item in vars(value).items()} if is_dataclass(value) else {}


def _in_new_process(call: Callable[[], Any]) -> Any:
    with Pool(1, run=False, progress=False) as pool:
        return pool.submit(call).result()


class _Rehearsed(long_calls.Serial):
    """An attempt in `folder`, which has the files `state` and `work` if it is a resumed one."""

    def __init__(self, folder: Path) -> None:
        self._state, self._work = folder / "state", folder / "work"
        self._work.mkdir(parents=True, exist_ok=True)
        self.restored = False

    def restore(self, default: Any) -> Any:
        if self.restored:
            raise RuntimeError(long_calls.RESTORED_TWICE)
        self.restored = True
        return load_state(self._state.read_bytes()) if self._state.exists() else default

    def workdir(self) -> str:
        return os.fspath(self._work)


class _Recorded(_Rehearsed):
    """Keeps the states of steps 1, 3, 7 and so on, each with the workdir of the step after it."""

    def __init__(self, top: Path) -> None:
        super().__init__(top / "0")
        self._top = top
        self._steps = 0
        self.stops: list[int] = []

    def checkpoint(self, state: object, now: bool) -> None:
        if not self.restored:
            raise AssertionError(f"the function {long_calls.NEVER_RESTORED}")
        self.copy_workdir()
        self._steps += 1
        if self._steps & (self._steps + 1) == 0:
            if len(self.stops) > LATE_STOPS:
                shutil.rmtree(self._top / str(self.stops.pop(1)))
            self.stops.append(self._steps)
            (folder := self._top / str(self._steps)).mkdir()
            (folder / "state").write_bytes(b"".join(dump_state(state)))

    def copy_workdir(self) -> None:
        if self.stops[-1:] == [self._steps]:
            shutil.copytree(self._work, self._top / str(self._steps) / "work", symlinks=True)


def _record(call: Callable[[], T], folder: str) -> tuple[T, list[int]]:
    long_calls.current = attempt = _Recorded(Path(folder))  # this worker makes no other call
    result = call()
    attempt.copy_workdir()
    return result, attempt.stops


def _resume(call: Callable[[], T], folder: str, step: int) -> T:
    shutil.rmtree(Path(folder, "0"), ignore_errors=True)  # a path in the state leads nowhere
    long_calls.current = _Rehearsed(Path(folder, str(step)))
    return call()


check_resume.__module__ = "swimpool"
