"""Settings that the table lacks, found by the script's statements that make them.

An assignment to a library, such as `lib.config.size = 64`, is carried over as a setting named
`assigned:lib:config.size`. Of the other statements, such as `lib.set_size(64)`, the user is warned.
"""

import fnmatch
import functools
import io
import linecache
import pickle
import re
import sys
import threading
import types
from collections.abc import Iterable, Iterator, Set
from typing import TYPE_CHECKING, Any

from cachetools import FIFOCache

from swimpool import notices
from swimpool.capture import naming
from swimpool.capture.state.settings import listed
from swimpool.capture.state.settings.rows import Options, Row, is_plain, no_defaults, unpack

if TYPE_CHECKING:
    from swimpool.capture.state.settings.statements import Script, Statement, Step

MAX_ASSIGNED_BYTES = 1 << 16  # a larger value is not carried over, as it is pickled at each submit
MAX_PLACES = 1024  # in the script, that are remembered to have been looked at

# Most scripts have nothing that looks like this, and are not parsed.
_MAY_HAVE_SETTINGS = (
    r"(?m)(?:^|[;:,])[ \t]*(?!self\.)\w+(?:\.\w+|\(\)|\[.*?\])+[ \t]*(?::.*|[-+*/|]{0,2})=(?!=)"
    r"|\b(?:set\w*|update|configure|(?:en|dis)able_\w+|use_\w+|CDLL|LoadLibrary|load_library)\("
)
_NOT_SETTINGS = (
    # The process's own affairs, and what is sent in other ways
    r"^(sys|os|gc|signal|resource|threading|asyncio|tempfile|warnings|pdb|operator|swimpool)\."
    r"|multiprocessing|proctitle|set_trace|\.__\w+__$"
    # Random generators, which calls seed for themselves
    r"|(?i:seed)|rng_state|random\.set_?state"
    # Threads and GPUs, which stay the element's
    r"|(?i:threads|nthread|workers|n_?jobs|n_?cores|set_device$|visible_devices|memory_(growth|frac))"
    # Levels of logging, and figures
    r"|verbosity|(?i:log_?level)|setLevel|^(matplotlib\.pyplot|pylab)\."
)
_ABSENT = object()

# In a worker: how to reach each target that was assigned, and the value that it had before.
_applied: dict[str, tuple[tuple["Step", ...], Any]] = {}


class _Progress:
    """Follows the script, to know which of its unlisted settings have been made so far."""

    def __init__(self, path: str, script: "Script", statements: "set[Statement]") -> None:
        self.path = path
        self.carried: dict[str, Statement] = {}  # by option
        self.missed: list[Statement] = []  # until the user is warned
        self._script = script
        self._pending = statements
        self._places: FIFOCache[object, None] = FIFOCache(MAX_PLACES)
        self._lock = threading.Lock()

    def advance(self) -> None:
        if not self._pending:
            return
        frames = list(_script_frames())
        place = tuple((frame.f_code, frame.f_lasti) for frame in frames)
        with self._lock:
            if place in self._places:
                return
            self._places[place] = None
            made = self._script.have_run(frames) & self._pending
            self._pending -= made
            repeated = {each.steps for each in self._script.run_in_calls(frames)} if made else ()
            for each in sorted(made, key=lambda each: each.line):
                is_library = naming.is_library(str(each.steps[0]))
                if each.is_assignment and is_library:
                    self.carried[_option(each)] = each
                elif each.steps not in repeated and is_library:
                    self.missed.append(each)
                elif each.steps not in repeated and _calls_native(each):
                    self.missed.append(each.as_native())


def _calls_native(statement: "Statement") -> bool:
    """Whether it calls a ctypes function that a local module holds."""
    module, ctypes = str(statement.steps[0]), sys.modules.get("ctypes")
    if statement.is_assignment or ctypes is None or module not in sys.modules:
        return False
    return isinstance(_follow(statement.steps, module), ctypes._CFuncPtr)


def _script_frames() -> Iterator[types.FrameType]:
    variables = vars(sys.modules["__main__"])
    main_thread = sys._current_frames().get(threading.main_thread().ident or 0)
    for frame in {main_thread, sys._getframe()}:
        while frame is not None:
            if frame.f_globals is variables:
                yield frame
            frame = frame.f_back


def _is_unlisted(statement: "Statement", covered: Iterable[str]) -> bool:
    names = statement.dotted, f"{statement.dotted}.{statement.key}"
    is_covered = any(fnmatch.filter(names, pattern) for pattern in covered)
    return not is_covered and not any(re.search(_NOT_SETTINGS, name) for name in names)


@functools.cache
def _progress() -> _Progress | None:
    """None if this is a worker or a notebook, or if the script makes no unlisted setting."""
    main = sys.modules["__main__"]
    path = getattr(main, "__file__", None)
    if path is None or not naming.is_local(getattr(main.__spec__, "name", ""), path):
        return None
    source = "".join(linecache.getlines(path, vars(main))) if any(_script_frames()) else ""
    if not re.search(_MAY_HAVE_SETTINGS, source):
        return None
    from swimpool.capture.state.settings import statements

    try:
        script = statements.Script(source)
    except (SyntaxError, ValueError, RecursionError):  # the file was edited since it was started
        return None
    covered = [pattern for row in listed.ROWS for pattern in row.covers.split()]
    found = {each for each in script.statements if _is_unlisted(each, covered)}
    return _Progress(path, script, found) if found else None


def warn_of_unlisted(packages: Set[str]) -> None:
    """Warns of statements in the script that set up these packages in ways that workers miss."""
    progress = _progress()
    if progress is None:
        return
    progress.advance()
    for each in [each for each in progress.missed if each.steps[0] in packages]:
        progress.missed.remove(each)
        owner = "a native library" if each.is_native else each.steps[0]
        notices.warn(
            f"{progress.path}, line {each.line}: {each.text} changes a setting of {owner} "
            "in the script only. Workers are new processes, so calls will not see it. Make the "
            "setting in a function, and pass that to the pool as initializer=.",
            about=f"{each.dotted} {each.key}",
        )


def _option(statement: "Statement") -> str:
    """The innermost module on the way to the target, a colon, and the rest of the way."""
    module, rest = str(statement.steps[0]), list(statement.steps[1:])
    while len(rest) > 1 and f"{module}.{rest[0]}" in sys.modules:
        module += f".{rest.pop(0)}"
    path = "".join(f".{step}" if isinstance(step, str) else f"[{step[0]!r}]" for step in rest)
    return f"{module}:{path.removeprefix('.')}"


def _follow(steps: "tuple[Step, ...]", module: str) -> Any:
    value: Any = sys.modules[module]
    try:
        for step in steps[module.count(".") + 1 :]:
            value = getattr(value, step) if isinstance(step, str) else value[step[0]]
    except (AttributeError, LookupError):
        return _ABSENT
    return value


class _LibraryPickler(pickle.Pickler):
    """Refuses the user's own code, which no fingerprint would cover here."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and not naming.is_library(value.__module__):
            raise pickle.PicklingError(value.__name__)
        return NotImplemented


def _pack(value: Any) -> Any:
    file = io.BytesIO()
    _LibraryPickler(file).dump(value)
    if file.tell() > MAX_ASSIGNED_BYTES:
        raise pickle.PicklingError("too large")
    return value if is_plain(value) and type(value) is not list else file.getvalue()


def _read(_: Any = None) -> Options:
    """Each value is `(steps, what was assigned)`."""
    progress = _progress()
    if progress is None and not _applied:
        return {}
    targets = {option: steps for option, (steps, _) in _applied.items()}
    if progress is not None:
        progress.advance()
        targets |= {option: each.steps for option, each in progress.carried.copy().items()}
    found = {}
    for option, steps in targets.items():
        try:
            if (value := _follow(steps, _module(option))) is not _ABSENT:
                found[option] = steps, _pack(value)
        except Exception:
            if progress is not None and option in progress.carried:
                progress.missed.append(progress.carried.pop(option))
    return found


def _write(_: Any, option: str, wanted: Any) -> None:
    module = _module(option)
    if wanted is not None:
        steps, value = wanted[0], unpack(wanted[1])
        _applied.setdefault(option, (steps, _follow(steps, module)))
    elif option in _applied:
        steps, value = _applied.pop(option)
    else:
        return
    owner, last = _follow(steps[:-1], module), steps[-1]
    if isinstance(last, str) and value is _ABSENT:
        delattr(owner, last)
    elif isinstance(last, str):
        setattr(owner, last, value)
    elif value is _ABSENT:
        del owner[last[0]]
    else:
        owner[last[0]] = value


def _module(option: str) -> str:
    return option.partition(":")[0]


ROW = Row("assigned", "sys", _read, no_defaults, _write, lambda _: _read, needs=_module)
