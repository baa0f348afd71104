"""The arithmetic contexts of decimal and gmpy2. The current one stands for the worker's own."""

import sys
from typing import Any

from swimpool.capture.pickling.libraries import Pickler, Rule, as_usual
from swimpool.capture.pickling.steps import Reduction
from swimpool.capture.stored import libraries as rebuild

_GMPY2_OPTIONS = (
    *("precision", "real_prec", "imag_prec", "round", "real_round", "imag_round", "emax", "emin"),
    *("subnormalize", "allow_complex", "rational_division", "allow_release_gil", "trap_divzero"),
    *("trap_erange", "trap_inexact", "trap_invalid", "trap_overflow", "trap_underflow"),
)


def _decimal(context: Any, pickler: Pickler) -> Any:
    current = sys.modules["decimal"].getcontext
    return (current, ()) if context is current() and not pickler.for_script else NotImplemented


def _decimal_key(context: Any) -> Any:
    """Without the flags that arithmetic has raised."""
    clean = context.copy()
    clean.clear_flags()
    return type(context), *clean.__reduce__()[1:]


def _gmpy2(context: Any, pickler: Pickler) -> Reduction:
    current = sys.modules["gmpy2"].get_context
    if context is current() and not pickler.for_script:
        return current, ()
    return rebuild.gmpy2_context, ({key: getattr(context, key) for key in _GMPY2_OPTIONS},)


RULES = {"Context": Rule(_decimal, _decimal_key, first_key=as_usual), "context": Rule(_gmpy2)}
