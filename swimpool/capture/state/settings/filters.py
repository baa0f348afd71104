"""The row for warning filters.

A filter travels as `(action, message, category, module, line)`, with the category by name.
"""

import functools
import re
import sys
from typing import Any

from swimpool.capture.state.settings.rows import Options, Row

MAX_CATEGORIES = 256  # whose stand-ins are remembered

_Filter = tuple[str, Any, tuple[str, str], Any, int]

_DEFAULT: tuple[_Filter, ...] = (
    ("default", None, ("builtins", "DeprecationWarning"), "__main__", 0),
    ("ignore", None, ("builtins", "DeprecationWarning"), None, 0),
    ("ignore", None, ("builtins", "PendingDeprecationWarning"), None, 0),
    ("ignore", None, ("builtins", "ImportWarning"), None, 0),
    ("ignore", None, ("builtins", "ResourceWarning"), None, 0),
)


class _ByName(type):
    """Stands in for a category that is not built in, and matches any class of that name.

    So a filter needs no import, and holds for each function's own copy of the script's classes.
    """

    def __subclasscheck__(cls, other: type) -> bool:
        return _name(cls) in map(_name, other.__mro__)


def _name(category: type) -> tuple[str, str]:
    return category.__module__, category.__qualname__


@functools.lru_cache(maxsize=MAX_CATEGORIES)
def _category(module: str, name: str) -> Any:
    if module == "builtins":
        return getattr(sys.modules[module], name)
    return _ByName(name, (Warning,), {"__module__": module})


def _filters(warnings: Any) -> Any:
    # From Python 3.14 on, `catch_warnings` may keep them in the context.
    return warnings._get_filters() if sys.version_info >= (3, 14) else warnings.filters


def _read(warnings: Any) -> Options:
    def text(pattern: Any) -> Any:
        return (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else pattern

    found = [
        (action, text(message), _name(category), text(module), line)
        for action, message, categories, module, line in _filters(warnings)
        for category in (categories if isinstance(categories, tuple) else [categories])
    ]
    return {"": tuple(dict.fromkeys(found))}


def _write(warnings: Any, option: str, wanted: tuple[_Filter, ...]) -> None:
    def pattern(text: Any) -> Any:
        return re.compile(*text) if isinstance(text, tuple) else text

    if _read(warnings)[""] != wanted:
        warnings.resetwarnings()  # which also forgets the warnings that were shown once
        _filters(warnings)[:] = [
            (action, pattern(message), _category(*category), pattern(module), line)
            for action, message, category, module, line in wanted
        ]


def _counted(option: str, filters: tuple[_Filter, ...]) -> Options:
    """The filters that decide whether a warning is raised. The first that matches wins."""
    deciding = [(action == "error", *rest) for action, *rest in filters]
    while deciding and not deciding[-1][0]:
        deciding.pop()
    return {option: tuple(deciding)} if deciding else {}


ROW = Row(
    "warnings",
    "warnings",
    _read,
    lambda _: {"": _DEFAULT},
    _write,
    lambda warnings: lambda: _filters(warnings)[:],
    _counted,
    needs=lambda _: "sys",  # warnings are also raised where nothing has imported `warnings`
)
