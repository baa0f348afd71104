"""The lazy imports of Python 3.15. Those that a function uses are carried out when it is captured.

So its fingerprint covers the modules, whether or not the script has used them yet.
"""

import contextlib
import importlib
import sys
import types
from collections.abc import Iterable
from typing import Any

from swimpool.capture import stored

LAZY_IMPORT: type | None = getattr(types, "LazyImportType", None)


def import_globals(variables: dict[str, Any], keys: Iterable[str]) -> None:
    for key in keys if LAZY_IMPORT else ():
        if type(variables.get(key)) is LAZY_IMPORT:
            with contextlib.suppress(Exception):  # the function may never get to this name
                eval(key, variables)  # reading the variable replaces the placeholder


def import_submodule(name: str) -> None:
    """After `lazy import a.b`, using `a` does not yet import `a.b`."""
    if name in getattr(sys, "lazy_modules", ()):
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def reduce_lazy_import(placeholder: Any) -> Any:
    try:
        return stored.same, (placeholder.resolve(),)
    except Exception:  # it stays lazy, and fails in the call that uses it
        package, _, name = repr(placeholder).split("'")[1].rpartition(".")
        statement = f"lazy from {package} import {name}" if package else f"lazy import {name}"
        return stored.declared, (statement, name, "__main__", {})
