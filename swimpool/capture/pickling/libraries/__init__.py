"""Rules for libraries' values that `pickle` refuses, changes, or writes differently each time.

The modules in `_TABLES` have `RULES`, by class name, and are imported when a value of their library
turns up. A rule covers the subclasses too. The functions that rebuild values are in
`stored.libraries`.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from swimpool.capture import naming, stored
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.steps import Reduction, Step

MAX_TYPES = 1024  # whose rules are remembered
DEFINITIONS = "<definitions>"  # the rule for functions and classes that a library makes as it runs

# For each top-level module, the module here that has its rules.
_TABLES = {
    "_box": "numba",
    "_ctypes": "ctypes",
    "astropy": "astropy",
    "cachetools": "cachetools",
    "ctypes": "ctypes",
    "decimal": "contexts",
    "gmpy2": "contexts",
    "h5py": "h5py",
    "jax": "jax",
    "jaxlib": "jax",
    "mpmath": "mpmath",
    "numba": "numba",
    "numpy": "numpy",
    "pandas": "pandas",
    "pint": "pint",
    "polars": "polars",
    "scipy": "scipy",
    "sklearn": "scipy",
    "sympy": "sympy",
    "torch": "torch",
}


class Pickler(Protocol):
    """What a rule may use of the `reducer.Reducer` that applies it."""

    for_script: bool
    by_name: bool
    catalog: Catalog
    needs: dict[str, Any]

    def definition(self, obj: Any) -> Reduction: ...
    def token(self, obj: Any) -> bytes | None: ...
    def when_complete(self, step: Step) -> tuple[Step, ...]: ...


def as_usual(*_: object) -> Any:
    return NotImplemented


class Rule(NamedTuple):
    """`reduce` and `key` return a reduction, or NotImplemented to leave the value as it is."""

    reduce: Callable[[Any, Pickler], Any] = as_usual
    # What the fingerprint covers, if that is not what travels.
    key: Callable[[Any], Any] = as_usual
    # For a value that has a name, as the script's functions do: the reduction behind the name.
    define: Callable[[Any, str | None, Pickler], Reduction] | None = None
    is_value: bool = False  # nothing depends on whether two equal ones are the same object
    # The first release's key, where that was right but less steady. Its runs go on using it.
    first_key: Callable[[Any], Any] | None = None
    # What shows, within one process, whether the script has changed it, and not only its caches.
    watched: Callable[[Any], object] | None = None


class Hashed(NamedTuple):
    """In a key, it stands for the large bytes object that has this hash."""

    blob: bytes


NO_RULE = Rule()


_keeps_first_keys = False


def keep_first_keys() -> None:
    """For a run that the first release began, whose results are stored under its fingerprints."""
    global _keeps_first_keys
    _keeps_first_keys = True
    _rule_for.cache_clear()


def keeps_first_keys() -> bool:
    return _keeps_first_keys


@functools.lru_cache(MAX_TYPES)
def _rule_for(kind: type) -> Rule:
    for base in kind.__mro__:
        if rule := _rules_of(base).get(base.__name__):
            if rule.first_key and _keeps_first_keys:
                return rule._replace(key=rule.first_key, is_value=False)
            return rule
    return NO_RULE


rule_for: Callable[[type], Rule] = _rule_for  # mypy does not know that a class is hashable


def rule_for_definition(definition: Any) -> Rule:
    """For a function or a class that cannot be imported."""
    return _rules_of(definition).get(DEFINITIONS, NO_RULE)


def _rules_of(definition: Any) -> dict[str, Rule]:
    table = _TABLES.get(str(definition.__module__).partition(".")[0])
    return load(table).RULES if table else {}


def load(name: str) -> Any:
    """One of the modules here."""
    return importlib.import_module(f"{__name__}.{name}")


def imported(module: str, path: str) -> Reduction:
    """A value that the worker finds in a module. It counts by that module's code or version."""
    return stored.same, (Step(stored.attribute, module, path), sys.modules[module])


def variable_holding(value: object, *libraries: str) -> str | None:
    """Its `module:name`. Local modules come before the script, since workers import them too."""
    for module in (*libraries, *users_modules()):
        for key, each in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if each is value:
                return f"{module}:{key}"
    return None


def users_modules() -> list[str]:
    return _users_modules(len(sys.modules))


@functools.lru_cache(1)
def _users_modules(_modules_loaded: int) -> list[str]:
    names = [name for name in sorted(sys.modules) if not naming.is_library(name)]
    return sorted(names, key=lambda name: (naming.is_script(name), name != "__main__"))


def with_state(value: Any, change: Callable[[Any], Any]) -> Reduction:
    """Its usual reduction, with another state. `change` must leave the old one as it is."""
    make, arguments, *rest = value.__reduce_ex__(4)
    if rest and rest[0]:
        rest[0] = change(rest[0])
    return make, arguments, *rest
