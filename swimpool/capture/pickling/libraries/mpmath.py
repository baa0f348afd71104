"""mpmath's contexts, and the classes, functions and constants that each context makes for itself.

The global contexts go by reference. Their precision is a setting, and does not travel with values.
"""

import sys
from typing import Any

from swimpool.capture.pickling.libraries import DEFINITIONS, Pickler, Rule, imported
from swimpool.capture.stored import libraries as rebuild

mpmath = sys.modules["mpmath"]

_GLOBAL = ("mp", "iv", "fp")
_OPTIONS = ("prec", "dps", "rounding", "pretty", "trap_complex")


def _context(context: Any, _: Pickler) -> Any:
    for name in _GLOBAL:
        if getattr(mpmath, name) is context:
            return imported("mpmath", name)
    options = {key: getattr(context, key) for key in _OPTIONS if hasattr(context, key)}
    return rebuild.mpmath_context, (type(context), options)


def _member(member: Any, _: Pickler) -> Any:
    """Something that a context or its class holds, such as `mp.matrix`, `mp.sqrt` or `mp.pi`."""
    own = getattr(member, "context", None) or getattr(member, "ctx", None)
    for context in [own] if own else [getattr(mpmath, name) for name in _GLOBAL]:
        for holder in (context, *type(context).__mro__):
            for name, value in vars(holder).items():
                if value is member:
                    return getattr, (holder, name)
    return NotImplemented


def _matrix_key(matrix: Any) -> Any:
    """Without the LU decomposition that it caches."""
    entries = [matrix[row, column] for row in range(matrix.rows) for column in range(matrix.cols)]
    return type(matrix), (matrix.rows, matrix.cols, entries)


RULES = {
    "StandardBaseContext": Rule(_context),
    DEFINITIONS: Rule(_member),
    "_constant": Rule(_member),
    "ivmpf_constant": Rule(_member),
    "_matrix": Rule(key=_matrix_key),
}
