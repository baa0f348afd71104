"""The functions that SymPy's `lambdify` writes. They name variables such as `Dummy_60`.

The number tells how many dummies SymPy has made so far, which depends on the hashes of strings.
In a fingerprint, they are numbered in the order of their first use instead.
"""

import re
from types import CodeType
from typing import Any

from swimpool.capture.pickling.steps import keyed_as

NAME = "_lambdifygenerated"

Attributes = tuple[tuple[str, Any], ...]


def without_serial_numbers(code: CodeType, attributes: Attributes) -> tuple[CodeType, Attributes]:
    """The code to fingerprint, and the function's attributes. Its docstring holds its source."""
    numbers: dict[str, int] = {}

    def renumber(text: str) -> str:
        return re.sub(
            r"(?<=Dummy_)\d+", lambda found: str(numbers.setdefault(found[0], len(numbers))), text
        )

    def rename(code: CodeType) -> CodeType:
        return code.replace(
            co_varnames=tuple(map(renumber, code.co_varnames)),
            co_cellvars=tuple(map(renumber, code.co_cellvars)),
            co_freevars=tuple(map(renumber, code.co_freevars)),
            co_consts=tuple(rename(c) if type(c) is CodeType else c for c in code.co_consts),
        )

    return rename(code), tuple(
        (key, keyed_as(value, renumber(value)) if key == "__doc__" and value else value)
        for key, value in attributes
    )
