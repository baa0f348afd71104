"""Names for plain `object()`s that a module holds, such as `MISSING`, so that `is` works on them.

A process has one object for each name. A name is `module:variable`, with `#n` added if that
variable held another one before.
"""

import contextlib
import functools
import importlib
import sys
from types import ModuleType

from swimpool.capture import naming

MAX_SENTINELS = 1024  # any more travel as copies

_by_name: dict[str, object] = {}
_names: dict[object, tuple[str, bool]] = {}


def name_of(sentinel: object) -> tuple[str, bool] | None:
    """Its name, and whether its module can be imported. None if no module holds it."""
    if sentinel not in _names and len(_names) < MAX_SENTINELS:
        place = _in_modules(len(sys.modules)).get(sentinel) or _held_by("__main__").get(sentinel)
        if place:
            name = f"{place}#{len(_names)}" if place in _by_name else place
            _by_name[name] = sentinel
            _names[sentinel] = name, not naming.is_script(place.partition(":")[0])
    return _names.get(sentinel)


def find(name: str, importable: bool) -> object:
    if name not in _by_name:
        module, _, variable = name.partition(":")
        if importable:
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
        found = naming.look_up(module, variable)
        sentinel = _by_name.setdefault(name, found if type(found) is object else object())
        _names.setdefault(sentinel, (name, importable))
    return _by_name[name]


@functools.lru_cache(1)
def _in_modules(_modules_loaded: int) -> dict[object, str]:
    """Of several modules that hold one, the first to finish its import counts."""
    found: dict[object, str] = {}
    for module in reversed(list(sys.modules)):
        if module not in ("__main__", "__mp_main__"):
            found |= _held_by(module)
    return found


def _held_by(name: str) -> dict[object, str]:
    module = sys.modules.get(name)
    if not issubclass(type(module), ModuleType):
        return {}
    variables = list(object.__getattribute__(module, "__dict__").items())  # it may be lazy
    return {value: f"{name}:{key}" for key, value in reversed(variables) if type(value) is object}
