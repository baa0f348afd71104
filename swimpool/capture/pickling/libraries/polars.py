"""polars's expressions and lazy frames, which may hold Python functions."""

import sys
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling.libraries import Rule, users_modules
from swimpool.capture.pickling.steps import Reduction

_PYTHON_FUNCTION = b"\x80\x05\x95"  # how a pickle begins, inside one of polars's plans


def _plan_key(plan: Any) -> Reduction:
    """polars pickles the functions in a plan by itself. The local modules that it names count."""
    reduction: Reduction = plan.__reduce_ex__(4)
    data = reduction[2]
    if type(data) is not bytes or _PYTHON_FUNCTION not in data:
        return reduction
    names = [
        name for name in users_modules() if not naming.is_script(name) and name.encode() in data
    ]
    return (stored.same, (reduction, *map(sys.modules.get, names))) if names else reduction


RULES = {
    "Expr": Rule(key=_plan_key),
    "LazyFrame": Rule(key=_plan_key),
}
