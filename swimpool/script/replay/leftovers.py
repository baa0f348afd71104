"""Warns when a replayed script builds on a file that an earlier seed's script was writing.

A replay repeats every step, so what it adds to such a file is there twice. Only a script that
replays is watched, and only for files that have changed since the first seed began. It gets a
warning if it appends to one, or reads one and then writes it. Reading alone is harmless, since
calls may have written the file, and so is starting it anew.
"""

import contextlib
import functools
import gc
import inspect
import io
import os
import re
import sys
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal, TypeAlias

from swimpool import notices
from swimpool.script.replay.state import ReplayState

Use: TypeAlias = Literal["read", "update", "replace"]

MAX_FILES = 4096  # that are remembered
MAX_NAMED = 3  # in warnings
CLOCK_TICK_S = 0.02  # a file's time may lag the clock by this much

_HDF5_USES: dict[str, Use] = {"r": "read", "r+": "update", "a": "update"}
_LOGGERS = ("logging", "loguru")
_LOG_OR_CACHE = re.compile(r"\.log$|(^|/)(\.[^./]|__pycache__/)")
_SQL_REPLACES = re.compile(r"(?i)\s*(DROP\s+TABLE\b|DELETE\s+FROM\s+\S+\s*$)")
_SQL_UPDATES = re.compile(r"(?is)\s*(INSERT\s+INTO\b(?!.*\bON\s+CONFLICT\b)|UPDATE\b)")


def watch(state: ReplayState, last_finish: int, joined_s: float) -> None:
    """Watches the rest of this script, unless it is the first since the term `last_finish`.

    It reached `Pool()` at `joined_s`, and may have waited there for long.
    """
    now_s = time.time()
    began_s = state.for_run(b"began:%d" % last_finish, lambda: now_s)
    if began_s == now_s:
        return
    watcher = _Watcher(began_s, joined_s)
    watcher.look_at_open_files()
    watcher.wrap_native_writers()
    events: dict[str, Callable[..., None]] = {
        "open": watcher.on_open,
        "os.rename": lambda _, target, *rest: watcher.on_use(target, "replace"),
        "import": lambda *_: watcher.wrap_native_writers(),
        "sqlite3.connect/handle": watcher.on_connecting,
    }

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:
            events[event](*arguments)

    sys.addaudithook(hook)


class _Watcher:
    def __init__(self, began_s: float, joined_s: float) -> None:
        self._since_s = began_s - CLOCK_TICK_S
        self._until_s = time.time()
        self._started_s, self._joined_s = start_of_process_s(), joined_s
        self._pid = os.getpid()
        self._was_read: dict[str, bool] = {}  # false once there is nothing more to say of a file
        self._named = 0
        # These open files from C, which raises no audit event.
        self._unwrapped: dict[tuple[str, str], Callable[[Any], Use]] = {
            ("h5py._hl.files", "File"): _use_of_hdf5,
            ("torch.serialization", "_open_zipfile_writer_file"): lambda _: "replace",
        }

    def on_use(self, file: object, use: Use) -> None:
        if not isinstance(file, str | bytes | os.PathLike) or os.getpid() != self._pid:
            return
        with contextlib.suppress(OSError, ValueError):
            path = os.path.abspath(os.fsdecode(file))
            was_read = self._was_read.get(path)
            if was_read is False:
                return
            is_left_over = was_read or self._is_left_over(path)
            if use == "read" and not is_left_over:
                return
            if is_left_over and (use == "update" or (use == "replace" and was_read)):
                self._warn(path)
            if was_read or len(self._was_read) < MAX_FILES:
                self._was_read[path] = use == "read"

    def on_open(self, file: object, _mode: object, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_RDWR):
            self.on_use(file, "read")
        elif flags & (os.O_TRUNC | os.O_EXCL):
            self.on_use(file, "replace")
        elif not any(module.partition(".")[0] in _LOGGERS for module, _ in _callers()):
            self.on_use(file, "update")

    def on_connecting(self, connection: Any) -> None:
        """The connection cannot be used until `sqlite3.connect` returns, so this waits for that."""

        def on_next_step(frame: FrameType, *_: object) -> None:
            sys.setprofile(None)
            self._follow(connection)

        if sys.getprofile() is None:
            sys.setprofile(on_next_step)

    def look_at_open_files(self) -> None:
        """Checks the files and databases that the script opened above `Pool()`."""
        connection = getattr(sys.modules.get("sqlite3"), "Connection", None)
        handler = getattr(sys.modules.get("logging"), "StreamHandler", ())
        objects = gc.get_objects()
        logs = [vars(each).get("stream") for each in objects if issubclass(type(each), handler)]
        streams = [sys.stdout, sys.stderr, *logs]
        ignored = [getattr(stream, "name", None) for stream in streams]
        for each in objects:
            if type(each) is connection:
                self._follow(each)
            elif type(each) is io.FileIO and "a" in each.mode and each.name not in ignored:
                self.on_use(None if each.closed else each.name, "update")

    def wrap_native_writers(self) -> None:
        for module, name in list(self._unwrapped):
            cls = getattr(sys.modules.get(module), name, None)
            if cls and (use_of := self._unwrapped.pop((module, name), None)):
                cls.__init__ = self._wrapped(cls.__init__, use_of)

    def _wrapped(self, init: Callable[..., None], use_of: Callable[[Any], Use]) -> Any:
        @functools.wraps(init)
        def watched(file: object, *args: Any, **kwargs: Any) -> None:
            given = dict(zip(("name", "mode"), args, strict=False)) | kwargs
            self.on_use(given.get("name"), use_of(given.get("mode") or "r"))
            init(file, *args, **kwargs)

        return watched

    def _follow(self, connection: Any) -> None:
        """A database is opened in the same way to read and to write. Its statements tell which."""

        def on_statement(sql: str) -> None:
            if _SQL_REPLACES.match(sql):
                self._was_read[path] = False
            elif _SQL_UPDATES.match(sql):
                self.on_use(path, "update")

        with contextlib.suppress(sys.modules["_sqlite3"].Error, OSError):
            cursor = connection.cursor()
            cursor.row_factory = None
            path = os.fsdecode(cursor.execute("PRAGMA database_list").fetchall()[0][2])
            if self._is_left_over(path) and len(self._was_read) < MAX_FILES:
                self._was_read.setdefault(path, True)
                connection.set_trace_callback(on_statement)

    def _is_left_over(self, path: str) -> bool:
        if _LOG_OR_CACHE.search(os.path.relpath(path)) or not os.path.isfile(path):
            return False
        status = os.stat(path)
        is_own = self._started_s <= status.st_mtime <= self._joined_s  # from above Pool()
        return status.st_size > 0 and self._since_s < status.st_mtime < self._until_s and not is_own

    def _warn(self, path: str) -> None:
        self._named += 1
        if self._named <= MAX_NAMED:
            notices.warn(
                f"the script builds on {path}, which was written under an earlier seed. It now "
                "repeats that seed's steps, so they may count twice, in the file and in the "
                "answer. Write to pool.output(name), which is new for each seed, or start the file "
                "anew below Pool().",
                about=path,
            )


def start_of_process_s() -> float:
    import psutil

    started_s: float = psutil.Process().create_time()
    if sys.platform == "linux":  # where psutil counts from a boot time in whole seconds
        started_s += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return started_s


def _use_of_hdf5(mode: str) -> Use:
    if ("emcee.backends.hdf", "reset") in _callers():  # it opens with "a", but drops the chain
        return "replace"
    return _HDF5_USES.get(mode, "replace")


def _callers() -> list[tuple[str, str]]:
    """The module and the function of each frame of this thread."""
    stack = traceback.walk_stack(inspect.currentframe())
    return [(str(frame.f_globals.get("__name__")), frame.f_code.co_name) for frame, _ in stack]
