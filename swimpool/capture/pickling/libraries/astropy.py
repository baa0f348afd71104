"""astropy's objects pickle well, but with caches, and with attributes in the order of a set."""

import sys
from typing import Any

from swimpool.capture import naming
from swimpool.capture.pickling.libraries import (
    Pickler,
    Rule,
    as_usual,
    imported,
    variable_holding,
    with_state,
)
from swimpool.capture.pickling.steps import Reduction
from swimpool.capture.stored import libraries as rebuild

_CACHING = ("cached_property", "lazyproperty")
_CACHES = ("_decomposed_cache", "_hash", "_type_id")


def _key(value: Any) -> Reduction:
    def is_cache(key: str) -> bool:
        descriptors = (vars(base).get(key) for base in type(value).__mro__)
        return key in _CACHES or any(type(each).__name__ in _CACHING for each in descriptors)

    return with_state(value, lambda state: {k: state[k] for k in sorted(state) if not is_cache(k)})


def _base_unit(unit: Any, pickler: Pickler) -> Any:
    """Units made by `def_unit("sheep")` are compatible only if they are the same object."""
    if unit.name in sys.modules["astropy.units"].get_current_unit_registry().registry:
        return NotImplemented
    module, _, key = (variable_holding(unit, "astropy.cosmology.units") or "").partition(":")
    if not naming.is_script(module):
        return imported(module, key)
    rebuild.astropy_units[tuple(unit.names)] = unit
    return rebuild.astropy_unit, (type(unit), tuple(unit.names)), unit.__getstate__()


def _info_key(info: Any) -> Reduction:
    return with_state(info, lambda state: dict(sorted(state.items())))


_WITHOUT_CACHES = Rule(key=_key, first_key=as_usual, watched=_key)
_UNIT = _WITHOUT_CACHES._replace(is_value=True)

RULES = {
    "IrreducibleUnit": _UNIT._replace(reduce=_base_unit),
    "UnitBase": _UNIT,
    "FunctionUnitBase": _UNIT,
    "BaseCoordinateFrame": _WITHOUT_CACHES,
    "Cosmology": _WITHOUT_CACHES,
    "DataInfo": Rule(key=_info_key, first_key=as_usual),
}
