"""SymPy's dummy symbols, which are told apart by a serial number that starts at random.

The script's dummies count, and come back, by their distance from that start. So a result that an
earlier seed got holds the dummies of the script that reads it.
"""

from typing import Any

from swimpool.capture.pickling.libraries import Pickler, Rule
from swimpool.capture.pickling.steps import Unkeyed
from swimpool.capture.stored import libraries as rebuild


def _dummy(dummy: Any, pickler: Pickler) -> Any:
    kind, index = type(dummy), dummy.dummy_index
    start = rebuild.sympy_start_of(index) if pickler.for_script else kind._base_dummy_index
    if start is None or not (pickler.for_script or 0 <= index - start < kind._count):
        return NotImplemented
    assumptions = dict(sorted(dummy._assumptions_orig.items()))
    origin = None if pickler.for_script else Unkeyed(start)
    return rebuild.sympy_dummy, (kind, dummy.name, assumptions, origin, index - start)


RULES = {"Dummy": Rule(_dummy)}
