"""pint's registries. Quantities combine only within one, so each has a name, as a class does.

A registry travels as its options and as what it has beyond pint's own definitions. In a result it
is only named, and stands for the script's.
"""

import functools
import os
import sys
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling.libraries import DEFINITIONS, Pickler, Rule, variable_holding
from swimpool.capture.pickling.steps import SCOPE, Reduction, Step, Unkeyed
from swimpool.capture.stored import libraries as rebuild

pint = sys.modules["pint"]

_OPTIONS = (
    *("force_ndarray", "force_ndarray_like", "default_as_delta", "autoconvert_offset_to_baseunit"),
    *("auto_reduce_dimensions", "autoconvert_to_preferred", "case_sensitive"),
    *("separate_format_defaults", "mpl_formatter", "default_preferred_units", "_on_redefinition"),
)
_CLASSES = ("Quantity", "Unit", "Measurement")


def _registry(registry: Any, pickler: Pickler) -> Reduction:
    if _is_default(registry):
        return stored.attribute, ("pint", "_DEFAULT_REGISTRY")
    if pickler.for_script:
        return rebuild.pint_named, (SCOPE, _known_name(registry))
    name = variable_holding(registry) or naming.numbered(registry.Quantity)
    pickler.needs[name] = pickler.catalog.things[name] = registry
    if pickler.by_name:
        return rebuild.pint_registry_of, (Step(stored.named, SCOPE, name),)
    return _define(registry, name, pickler)


def _known_name(registry: Any) -> str | None:
    if naming.was_rebuilt(registry):
        return naming.known_name(registry)
    return variable_holding(registry)


def _define(registry: Any, name: str | None, pickler: Pickler) -> Reduction:
    module = (name or "").partition(":")[0]
    is_local = not (naming.is_script(module) or naming.is_library(module))
    source = registry._filename
    if isinstance(source, str | os.PathLike) and source:
        source = os.path.abspath(source)
    plain = _plain(registry.non_int_type)
    state = _settings(registry) | {
        "definitions": _definitions(registry, plain),
        "contexts": [
            each for key, each in registry._contexts.items() if key not in plain._contexts
        ],
        "enabled": [
            (each.name if each.name in plain._contexts else each, each.defaults)
            for each in reversed(registry._active_ctx.contexts)
        ],
    }
    home = sys.modules[module] if is_local else None
    token = Unkeyed(pickler.token(registry))
    arguments = (SCOPE, name, token, home, type(registry), source, registry.non_int_type)
    return rebuild.pint_registry, arguments, state, None, None, rebuild.pint_fill


def _settings(registry: Any) -> dict[str, Any]:
    return {
        "options": {key: vars(registry)[key] for key in _OPTIONS if key in vars(registry)}
        | {"default_system": registry.default_system},
        "format": registry.formatter.default_format,
        "preprocessors": [
            each for each in registry.preprocessors if not rebuild.is_pints_own(each)
        ],
        "application": pint.get_application_registry().get() is registry,
    }


def _watched(registry: Any) -> object:
    """Definitions are immutable, so their addresses stand for them."""
    tables = _defined_units(registry), registry._prefixes, registry._dimensions
    contexts = [*registry._contexts.values(), *registry._active_ctx.contexts]
    return _settings(registry), [[*map(id, table.values())] for table in tables], contexts


def _defined_units(registry: Any) -> dict[str, Any]:
    """Its units, except those with a prefix, which pint adds when they are first used."""
    defined = set().union(*registry._units_casei.values())
    return {key: value for key, value in registry._units.maps[-1].items() if key in defined}


@functools.lru_cache(4)
def _plain(number_type: type) -> Any:
    return pint.UnitRegistry(non_int_type=number_type)


def _definitions(registry: Any, plain: Any) -> dict[str, dict[str, Any]]:
    usual = plain._units.maps[-1]
    found = {"_units": {k: v for k, v in _defined_units(registry).items() if v != usual.get(k)}}
    for table in ("_prefixes", "_dimensions"):
        own, usual = getattr(registry, table), getattr(plain, table)
        found[table] = {key: value for key, value in own.items() if value != usual.get(key)}
    return found


def _is_default(registry: Any) -> bool:
    """Whether it is pint's default registry, into which pint's own pickles load every value."""
    return registry is pint._DEFAULT_REGISTRY


def _quantity(quantity: Any, _: Pickler) -> Any:
    if _is_default(quantity._REGISTRY) or hasattr(type(quantity), "rel"):  # or a Measurement
        return NotImplemented
    units = tuple(quantity._units.items())
    return rebuild.pint_quantity, (quantity._REGISTRY, quantity.magnitude, units)


def _unit(unit: Any, _: Pickler) -> Any:
    if _is_default(unit._REGISTRY):
        return NotImplemented
    return rebuild.pint_unit, (unit._REGISTRY, tuple(unit._units.items()))


def _class(cls: Any, _: Pickler) -> Any:
    registry = vars(cls).get("_REGISTRY")
    if registry is None or cls.__name__ not in _CLASSES:
        return NotImplemented
    return getattr, (registry, cls.__name__)


def _context(context: Any, *_: Pickler) -> Reduction:
    arguments = (context.name, context.aliases, context.defaults)
    state = ([(*edge, function) for edge, function in context.funcs.items()], context.redefinitions)
    return type(context), arguments, state, None, None, rebuild.pint_fill_context


RULES = {
    "GenericPlainRegistry": Rule(_registry, define=_define, watched=_watched),
    "LazyRegistry": Rule(_registry),
    "ApplicationRegistry": Rule(lambda *_: (pint.get_application_registry, ())),
    "PlainQuantity": Rule(_quantity),
    "PlainUnit": Rule(_unit),
    "Context": Rule(_context, watched=_context),
    DEFINITIONS: Rule(_class),
}
