"""The row for logging. It never counts in a fingerprint.

The option "" has the root logger and the user's own. The loggers of an installed package are an
option named after it, and wait for its import, since it may want to create them itself.
"""

import operator
from collections.abc import Callable
from typing import Any

from swimpool.capture.state.settings.rows import Options, Row, no_defaults


def _read(logging: Any) -> Options:
    from swimpool.capture.state.settings import loggers

    return loggers.describe()


def _write(logging: Any, package: str, description: Any) -> None:
    from swimpool.capture.state.settings import loggers

    loggers.configure(package, description)


def _watch(logging: Any) -> Callable[[], object]:
    manager = logging.root.manager
    of_logger = operator.attrgetter("level", "propagate", "disabled", "handlers", "filters")

    def of_handler(handler: Any) -> tuple[Any, ...]:
        return handler.level, handler.formatter, handler.filters, getattr(handler, "stream", None)

    loggers: list[Any] = []
    handlers: list[Any] = []
    seen: object = None
    changes = 0

    def state() -> object:
        """A number that goes up with each change. Copies are made only then."""
        nonlocal loggers, handlers, seen, changes
        now = [*manager.loggerDict.values()], [*map(of_logger, loggers), *map(of_handler, handlers)]
        if now != seen:
            everything = now[0]  # with the placeholders, which may become loggers
            loggers = [logging.root, *(x for x in everything if isinstance(x, logging.Logger))]
            handlers = [handler for logger in loggers for handler in logger.handlers]
            fields = [*map(of_logger, loggers), *map(of_handler, handlers)]
            seen = everything, [tuple(x[:] if type(x) is list else x for x in f) for f in fields]
            changes += 1
        return changes, manager.disable, len(logging._levelToName), logging._warnings_showwarning

    return state


ROW = Row(
    "logging",
    "logging",
    _read,
    no_defaults,
    _write,
    _watch,
    counted=lambda option, value: {},
    covers="logging.*",
    needs=lambda package: package or "logging",
)
