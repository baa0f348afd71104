"""Describes the script's logging handlers as plain data, and stands in for them in a worker.

A handler is `(destination, encoding, level, format, filters)`. The destination is "stdout",
"stderr" or an absolute path. A format is `(text, date format, style, pickle of its class or None)`.
A filter is the name that a plain `logging.Filter` lets through, or a pickle.
"""

import contextlib
import fcntl
import functools
import logging
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from swimpool import notices
from swimpool.capture import naming
from swimpool.capture.state.settings.rows import pack, unpack

_STREAMS = ("stdout", "stderr")
_STYLES = {logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}
_RICH_FORMAT = "[%(asctime)s] %(levelname)-8s %(message)s", "%X", "%", None


def describe(logger: logging.Logger, package: str) -> tuple[Any, ...]:
    """The handlers that the user gave a logger, which belongs to `package` or to none."""
    found = []
    for outer in logger.handlers[:]:
        if isinstance(outer, CopiedHandler):
            found.append(outer.description)
        elif _is_users(outer, logger, package):
            found += [_describe(each, outer) for each in _final_handlers(outer)]
    return tuple(found)


def describe_filters(owner: logging.Filterer, of_libraries: bool = True) -> tuple[Any, ...]:
    found = []
    for each in owner.filters[:]:
        if isinstance(each, CopiedFilter):
            found.append(each.description)
        elif type(each) is logging.Filter:
            found.append(each.name)
        elif of_libraries or not _is_from_library(each):
            try:
                found.append(pack(each))
            except Exception as error:
                _warn_of_filter(error)
    return tuple(found)


def _is_from_library(thing: object) -> bool:
    module = str(getattr(thing, "__module__", ""))
    return module.partition(".")[0] != "logging" and naming.is_library(module)


def _is_users(handler: logging.Handler, logger: logging.Logger, package: str) -> bool:
    if isinstance(handler, logging.NullHandler) or handler.__module__.startswith("_pytest"):
        return False
    if not package or _is_rich(handler):
        return True
    if _is_from_library(handler) or _is_from_library(handler.formatter):
        return False
    # Libraries give their inner loggers streams, but they do not choose files.
    return logger.name == package or _destination(handler) not in _STREAMS


def _is_rich(handler: logging.Handler) -> bool:
    return any(cls.__module__ == "rich.logging" for cls in type(handler).__mro__)


def _final_handlers(handler: Any) -> Iterator[logging.Handler]:
    """Looks through queues and buffers, to the handlers that write."""
    module: Any = sys.modules.get("logging.handlers")
    inner = []
    if module and isinstance(handler, module.MemoryHandler):
        inner = [handler.target] if handler.target else []
    elif module and isinstance(handler, module.QueueHandler):
        for thread in threading.enumerate():
            listener = getattr(getattr(thread, "_target", None), "__self__", None)
            if isinstance(listener, module.QueueListener) and listener.queue is handler.queue:
                inner += listener.handlers
    for each in inner:
        yield from _final_handlers(each)
    if not inner:
        yield handler


def _describe(handler: logging.Handler, outer: logging.Handler) -> tuple[Any, ...]:
    destination = _destination(handler)
    if destination is None:
        destination = "stderr"
        notices.warn(
            f"the logging handler {type(handler).__name__} cannot be copied to workers, so what "
            "calls log for it goes to their stderr. To send it elsewhere, set up logging in a "
            "function, and pass that to the pool as initializer=.",
            about="logging handlers",
        )
    elif destination not in _STREAMS:
        _make_append(handler)
    filters = describe_filters(handler) + (() if outer is handler else describe_filters(outer))
    encoding = getattr(handler, "encoding", None)
    return destination, encoding, max(handler.level, outer.level), _format(handler), filters


def _destination(handler: Any) -> str | None:
    if isinstance(handler, logging.FileHandler):
        return handler.baseFilename
    stream = handler.console.file if _is_rich(handler) else getattr(handler, "stream", None)
    name = getattr(stream, "name", None)
    for each in _STREAMS:
        if stream is getattr(sys, each) or name == f"<{each}>":
            return each
    return os.path.abspath(name) if isinstance(name, str) and os.path.isfile(name) else None


def _make_append(handler: Any) -> None:
    """Keeps the script, which may have opened its log with "w", from writing over calls' lines."""
    if getattr(handler, "stream", False) is None and handler.mode.startswith("w"):
        handler.stream = handler._open()
    stream = getattr(handler, "stream", None)
    if stream is not None and not stream.closed:
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _format(handler: logging.Handler) -> tuple[Any, ...]:
    if _is_rich(handler):
        return _RICH_FORMAT
    formatter = handler.formatter or logging.Formatter()
    style = getattr(formatter, "_style", None)
    data = None
    is_plain = type(formatter) is logging.Formatter and "converter" not in vars(formatter)
    if not is_plain or getattr(style, "_defaults", None):
        with contextlib.suppress(Exception):  # its format alone is near enough
            data = pack(formatter)
    text, date = getattr(formatter, "_fmt", None), getattr(formatter, "datefmt", None)
    return text, date, _STYLES.get(type(style), "%"), data  # type: ignore[arg-type]


def _warn_of_filter(error: Exception) -> None:
    notices.warn(
        f"a logging filter cannot be copied to workers ({type(error).__name__}: {error}), so calls "
        "log without it. Set up logging in a function, and pass that to the pool as initializer=.",
        about="logging filters",
    )


class CopiedFilter:
    """It is unpickled at the first record, when the modules that it needs can be imported."""

    def __init__(self, description: str | bytes) -> None:
        self.description = description

    @functools.cached_property
    def _filter(self) -> Any:
        if isinstance(self.description, str):
            return logging.Filter(self.description)
        try:
            return unpack(self.description)
        except Exception as error:
            _warn_of_filter(error)
            return logging.Filter()

    def filter(self, record: logging.LogRecord) -> Any:
        return getattr(self._filter, "filter", self._filter)(record)


class _LenientFormatter(logging.Formatter):
    """Leaves out the fields that only the script's own classes would have supplied."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        try:
            return super().formatMessage(record)
        except ValueError:
            if type(self._style) is logging.PercentStyle:
                return self._style._fmt % defaultdict(str, vars(record))
            return record.message


class CopiedHandler(logging.Handler):
    """Writes to this process's own stream, or appends to a file that it opens when first needed.

    It never rotates the file, and follows the name if the script does.
    """

    def __init__(self, logger: logging.Logger, description: tuple[Any, ...]) -> None:
        self._destination, self._encoding, level, self._format, filters = description
        super().__init__(level)
        self.description = description
        self.filters += map(CopiedFilter, filters)
        self._logger = logger
        self._file: logging.Handler | None = None

    def emit(self, record: logging.LogRecord) -> None:
        # A module or an initializer may have set up the same output here, before or since.
        others = (each for each in self._logger.handlers if not isinstance(each, CopiedHandler))
        if self._destination in map(_destination, others):
            return
        try:
            if self._destination in _STREAMS:
                stream = getattr(sys, self._destination)
                stream.write(self._formatter.format(record) + "\n")
                stream.flush()
            else:
                self._append(record)
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()

    @functools.cached_property
    def _formatter(self) -> Any:
        text, date, style, data = self._format
        try:
            formatter = unpack(data)
        except Exception:  # its format alone is near enough
            formatter = None
        return formatter or _LenientFormatter(text, date, style, validate=False)

    def _append(self, record: logging.LogRecord) -> None:
        from logging.handlers import WatchedFileHandler

        try:
            if self._file is None:
                self._file = WatchedFileHandler(self._destination, encoding=self._encoding)
                self._file.setFormatter(self._formatter)
            self._file.emit(record)
        except OSError as error:
            notices.warn(
                f"calls on {os.uname().nodename} cannot write to the log {self._destination} "
                f"({error.strerror}), so they log to their stderr. Put the log in a folder that "
                "all hosts share.",
                about=self._destination,
            )
            self._destination = "stderr"
            self.emit(record)
