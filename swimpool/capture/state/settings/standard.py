"""The rows for the interpreter and the standard library."""

import functools
import operator
import os
from collections.abc import Callable
from typing import Any

from swimpool.capture.state.settings.rows import Options, Row, functions, row_of

_DECIMAL_DEFAULTS = {
    "prec": 28,
    "rounding": "ROUND_HALF_EVEN",
    "Emin": -999999,
    "Emax": 999999,
    "capitals": 1,
    "clamp": 0,
    "traps": ("DivisionByZero", "InvalidOperation", "Overflow"),
}
_DECIMAL_FIELDS = tuple(name for name in _DECIMAL_DEFAULTS if name != "traps")
_LOCALE_CATEGORIES = "LC_CTYPE LC_COLLATE LC_TIME LC_MONETARY LC_MESSAGES LC_NUMERIC"


def _read_decimal(decimal: Any) -> Options:
    context = decimal.getcontext()
    traps = sorted(signal.__name__ for signal, is_on in context.traps.items() if is_on)
    return {name: getattr(context, name) for name in _DECIMAL_FIELDS} | {"traps": tuple(traps)}


def _write_decimal(decimal: Any, option: str, value: Any) -> None:
    context = decimal.getcontext()
    if option == "traps":
        value = {signal: signal.__name__ in value for signal in context.traps}
    setattr(context, option, value)


def _watch_decimal(decimal: Any) -> Callable[[], object]:
    current, fields = decimal.getcontext, operator.attrgetter(*_DECIMAL_FIELDS)
    return lambda: (fields(context := current()), context.traps.copy())


def _read_locale(locale: Any) -> Options:
    found = {name: locale.setlocale(getattr(locale, name)) for name in _LOCALE_CATEGORIES.split()}
    return {name: value for name, value in found.items() if value != "C"}


def _default_locale(locale: Any) -> Options:
    """Python starts with the environment's LC_CTYPE, and with "C" for the other categories."""
    named = filter(None, map(os.environ.get, ("LC_ALL", "LC_CTYPE", "LANG")))
    return dict.fromkeys(_LOCALE_CATEGORIES.split(), "C") | {"LC_CTYPE": next(named, "C")}


def _limit(name: str, module: str, getter: str, setter: str, default: int) -> Row:
    option = functions(getter, setter, default)
    return row_of(name, module, {"": option}, watch=operator.attrgetter(getter))


ROWS = (
    _limit("recursion_limit", "sys", "getrecursionlimit", "setrecursionlimit", 1000),
    _limit("int_max_str_digits", "sys", "get_int_max_str_digits", "set_int_max_str_digits", 4300),
    Row(
        "decimal",
        "decimal",
        _read_decimal,
        lambda _: _DECIMAL_DEFAULTS,
        _write_decimal,
        _watch_decimal,
        covers="decimal.setcontext decimal.getcontext.*",
    ),
    Row(
        "locale",
        "_locale",
        _read_locale,
        _default_locale,
        lambda locale, option, value: locale.setlocale(getattr(locale, option), value),
        lambda locale: functools.partial(locale.setlocale, locale.LC_ALL),
        covers="locale.setlocale",
        needs=lambda _: "sys",  # it changes `format` and `strftime`, whoever imports `locale`
    ),
    _limit("csv_field_size_limit", "csv", "field_size_limit", "field_size_limit", 131072),
)
