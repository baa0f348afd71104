"""Describes the script's loggers as plain data, and sets up a worker's like them.

A description is `(loggers, disabled level, names of levels, whether warnings are captured)`.
A logger is `(name, level, propagate, disabled, filters, handlers)`.
"""

import logging
import sys
from typing import Any

from swimpool.capture import naming
from swimpool.capture.state.settings import handlers

_STANDARD_LEVELS = frozenset(range(0, 60, 10))
_KERNELS_OWN = "IPKernelApp"  # the logger of a notebook's kernel, which no call uses
_UNTOUCHED: tuple[Any, ...] = (), logging.NOTSET, (), False

# What `configure` did, by package and logger: its fields before, and what was added to it.
_configured: dict[str, dict[str, tuple[tuple[int, bool, bool], list[Any]]]] = {}


def describe() -> dict[str, Any]:
    """A description for each package whose loggers are set up. All other loggers are under ""."""
    by_package: dict[str, list[Any]] = {"": []}
    for name, logger in [("", logging.root), *sorted(logging.root.manager.loggerDict.items())]:
        if isinstance(logger, logging.Logger) and name != _KERNELS_OWN:
            package = _package_of(name)
            filters = handlers.describe_filters(logger, of_libraries=False)
            outputs = handlers.describe(logger, package)
            fields = logger.level, bool(logger.propagate), bool(logger.disabled)
            if filters or outputs or fields != (0 if name else logging.WARNING, True, False):
                by_package.setdefault(package, []).append((name, *fields, filters, outputs))
    found = {package: (tuple(each), *_UNTOUCHED[1:]) for package, each in by_package.items()}
    names = logging.getLevelNamesMapping().values()
    levels = tuple((n, logging.getLevelName(n)) for n in sorted(set(names) - _STANDARD_LEVELS))
    captures_warnings = vars(logging)["_warnings_showwarning"] is not None
    found[""] = found[""][0], logging.root.manager.disable, levels, captures_warnings
    return {package: each for package, each in found.items() if each != _UNTOUCHED}


def configure(package: str, description: Any) -> None:
    """Undoes what an earlier description asked for and this one does not. Other handlers stay."""
    loggers, disabled_level, levels, captures_warnings = description or _UNTOUCHED
    if not package:
        logging.disable(disabled_level)
        logging.captureWarnings(captures_warnings)
        for level in levels:
            logging.addLevelName(*level)
    earlier, now = _configured.get(package, {}), {}
    for name, level, propagate, disabled, filters, outputs in loggers:
        logger = logging.getLogger(name)
        before, added = earlier.pop(name, ((logger.level, logger.propagate, logger.disabled), []))
        _set(logger, level, propagate, disabled)
        now[name] = before, _replace(logger, added, filters, outputs)
    for name, (before, added) in earlier.items():
        _set(logging.getLogger(name), *before)
        _replace(logging.getLogger(name), added, (), ())
    _configured[package] = now


def _package_of(name: str) -> str:
    top = name.partition(".")[0]
    is_loaded = top in sys.modules and top not in sys.stdlib_module_names
    return top if is_loaded and naming.is_library(top) else ""


def _set(logger: logging.Logger, level: int, propagate: bool, disabled: bool) -> None:
    logger.setLevel(level)
    logger.propagate, logger.disabled = propagate, disabled


def _replace(logger: logging.Logger, added: list[Any], filters: Any, outputs: Any) -> list[Any]:
    """Replaces the filters and handlers that were added before, unless they are the same."""
    present = [each for each in added if each in logger.filters or each in logger.handlers]
    if [each.description for each in present] == [*filters, *outputs]:
        return present
    for each in added:
        logger.removeFilter(each)
        logger.removeHandler(each)
        if isinstance(each, logging.Handler):
            each.close()
    new_filters = [handlers.CopiedFilter(each) for each in filters]
    new_handlers = [handlers.CopiedHandler(logger, each) for each in outputs]
    logger.filters += new_filters
    for handler in new_handlers:
        logger.addHandler(handler)
    return [*new_filters, *new_handlers]
