"""Numbers that a local module computes as it is imported, which a worker should find the same.

They are not sent, since what a module computes for its own host must stay the worker's. But a
table of random numbers that differs in each worker changes the answer, so it gets a warning.
"""

import types
from collections.abc import Mapping
from typing import Any, TypeAlias

from swimpool import notices
from swimpool.capture.pickling.steps import array_type
from swimpool.capture.state.checksums import checksum
from swimpool.capture.state.members import variables

Constants: TypeAlias = dict[str, int]  # checksums, by the variable's name


def constants_of(module: types.ModuleType) -> Constants:
    found = variables(module).items()
    return {key: checksum(value, sampled=True).value for key, value in found if _is_numeric(value)}


def compare(module: str, here: Constants, script: Mapping[str, int]) -> None:
    for key in sorted(here.keys() & script.keys()):
        if here[key] != script[key]:
            notices.warn(
                f"{module}.{key} is not the same in a worker as in the script, since each process "
                f"computes it anew as it imports {module}. Does it come from random numbers, the "
                "time or the host? If calls need the script's value, pass it as an argument."
            )


def _is_numeric(value: Any) -> bool:
    """Whole numbers and text are left out, since they may be a process's id or a host's name."""
    kind = type(value)
    if kind is list or kind is tuple:
        return bool(value) and type(value[0]) is float
    return issubclass(kind, float) or (kind is array_type() and value.dtype.kind in "iufc")
