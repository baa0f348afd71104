"""The rows for astropy: enabled units and equivalencies, science states, and `conf` items."""

import functools
import io
import pickle
import sys
from collections.abc import Callable
from typing import Any

from swimpool.capture.state.settings.rows import (
    Option,
    Options,
    Row,
    attribute,
    no_defaults,
    row_of,
)

_UNIT_MODULES = (
    *("astropy.units", "astropy.units.imperial", "astropy.units.cds"),
    *("astropy.units.deprecated", "astropy.cosmology.units"),
)


def _dumps(value: Any) -> bytes:
    """Pickles units without the caches that they fill as they are used."""
    import cloudpickle

    units = sys.modules["astropy.units"]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: Any) -> Any:
            if type(each) is units.CompositeUnit:
                return type(each), (each.scale, each.bases, each.powers)
            if isinstance(each, units.NamedUnit):
                name = each.name
                for module in filter(sys.modules.get, _UNIT_MODULES):
                    if vars(sys.modules[module]).get(name) is each:
                        return getattr, (sys.modules[module], name)
                represents = None if isinstance(each, units.IrreducibleUnit) else each.represents
                return units.def_unit, (each.names, represents)
            return super().reducer_override(each)

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def _default_registry(units: Any) -> Any:
    """The one that importing `astropy.units` left. Each change since has stacked a copy on it."""
    return next(each for each in units.core._unit_registries if "erg" in each.registry)


def _is_built_in(equivalency: Any) -> bool:
    """Importing `astropy.cosmology` enables this one."""
    return equivalency[1] is None and str(equivalency[0]) == "redshift"


def _read_units(units: Any) -> Options:
    now, default = units.get_current_unit_registry(), _default_registry(units)
    added = {unit for name, unit in now.registry.items() if default.registry.get(name) is not unit}
    removed = sorted(default.registry.keys() - now.registry.keys())
    equivalencies = [each for each in now.equivalencies if not _is_built_in(each)]
    equivalencies.sort(key=lambda each: (str(each[0]), str(each[1])))
    found = {
        "enabled": (added or removed) and (sorted(added, key=lambda unit: unit.name), removed),
        "equivalencies": equivalencies,
        "aliases": sorted(now.aliases.items()),
    }
    return {option: _dumps(value) for option, value in found.items() if value}


def _write_units(units: Any, option: str, data: bytes | None) -> None:
    default = _default_registry(units)
    if units.get_current_unit_registry() is default:
        units.add_enabled_units([])
    now, value = units.get_current_unit_registry(), data and pickle.loads(data)
    if option == "enabled":
        added, removed = value or ([], [])
        gone = {*removed, *(name for unit in added for name in unit.names)}
        kept = [unit for unit in default.all_units if gone.isdisjoint(unit.names)]
        now.set_enabled_units([*kept, *added])
    elif option == "equivalencies":
        now.set_enabled_equivalencies([*filter(_is_built_in, now.equivalencies), *(value or ())])
    else:
        now.set_enabled_aliases(dict(value or ()))


def _watch_units(units: Any) -> Callable[[], object]:
    def state() -> object:
        now = units.get_current_unit_registry()
        return now, len(now.registry), now.equivalencies, now.aliases.copy()

    return state


def _read_cosmology(cosmology: Any) -> Any:
    """The name of one that comes with astropy, or else its parameters. None for the default."""
    state = cosmology.default_cosmology
    value = state._value
    if value is None:
        return "no_default"
    name = value if isinstance(value, str) else value.name
    if name is value or vars(cosmology.realizations).get(name) is value:
        return None if name == getattr(state, "_default_value", "Planck18") else name
    return _dumps(value.to_format("mapping"))


def _write_cosmology(cosmology: Any, value: Any) -> None:
    if isinstance(value, bytes):
        value = cosmology.Cosmology.from_format(pickle.loads(value), format="mapping")
    cosmology.default_cosmology.set(value)


def _constants(name: str) -> Option:
    """A version of the constants, which can only be chosen before `astropy.units` is imported."""

    def newest(state: Any) -> Any:
        return max(version for version in state._versions if not version.startswith("astropy"))

    def read(astropy: Any) -> Any:
        state = getattr(astropy, name)
        return None if state._value == newest(state) else state._value

    def write(astropy: Any, version: Any) -> None:
        # The script cannot go back to the default either, once it has imported the units.
        if version != read(astropy) and (version or "astropy.units" not in sys.modules):
            state = getattr(astropy, name)
            state.set(version or newest(state))

    return Option(None, read, write)


def _read_galactocentric(coordinates: Any) -> Any:
    state = coordinates.galactocentric_frame_defaults
    return state._value and _dumps((dict(state._value), dict(state._references or {})))


def _write_galactocentric(coordinates: Any, data: Any) -> None:
    state = coordinates.galactocentric_frame_defaults
    state._value, state._references = pickle.loads(data) if data else (None, None)


def _read_astrometry(_: Any) -> Any:
    module = sys.modules["astropy.coordinates.erfa_astrom"]
    value = module.erfa_astrom._value
    return None if type(value) is module.ErfaAstrom else _dumps(value)


def _write_astrometry(_: Any, data: Any) -> None:
    module = sys.modules["astropy.coordinates.erfa_astrom"]
    module.erfa_astrom.set(pickle.loads(data) if data else module.ErfaAstrom())


def _watch_coordinates(coordinates: Any) -> Callable[[], object]:
    astrometry = sys.modules["astropy.coordinates.erfa_astrom"].erfa_astrom
    states = coordinates.solar_system_ephemeris, coordinates.galactocentric_frame_defaults
    return lambda: [state._value for state in (*states, astrometry)]


def _conf_values(astropy: Any) -> dict[tuple[str, str], Any]:
    """By module and name. An item is here once it has been read or set."""
    found: dict[tuple[str, str], Any] = {}
    for key, value in dict.items(astropy.config.configuration._cfgobjs.get("astropy", {})):
        if isinstance(value, dict):
            found |= {(f"astropy.{key}", name): each for name, each in dict.items(value)}
        else:
            found["astropy", key] = value
    return found


def _read_conf(astropy: Any) -> Options:
    """Each value is in a tuple, since None is a value too."""
    items = {
        (item.module, item.name): item
        for namespace in astropy.config.ConfigNamespace.__subclasses__()
        for item in vars(namespace).values()
        if isinstance(item, astropy.config.ConfigItem)
    }
    found = {}
    for key, value in _conf_values(astropy).items():
        item = items.get(key)
        if item is None or item() != item._validate_val(item.defaultvalue):
            found[".".join(key).removeprefix("astropy.")] = (value,)
    return found


def _write_conf(astropy: Any, option: str, value: tuple[Any] | None) -> None:
    module, _, name = f"astropy.{option}".rpartition(".")
    section = astropy.config.get_config(module, rootname="astropy")
    if value is None:
        section.pop(name, None)
    else:
        section[name] = value[0]


ROWS = (
    row_of(
        "astropy.constants",
        "astropy",
        {name: _constants(f"{name}_constants") for name in ("physical", "astronomical")},
        covers="astropy.*_constants.set",
    ),
    Row(
        "astropy.conf",
        "astropy",
        _read_conf,
        no_defaults,
        _write_conf,
        lambda astropy: functools.partial(_conf_values, astropy),
        lambda option, value: {} if option.startswith("logger.") else {option: value},
        covers="astropy.*conf.* astropy.log.*",
    ),
    Row(
        "astropy.units",
        "astropy.units",
        _read_units,
        no_defaults,
        _write_units,
        _watch_units,
        covers="astropy.units.*set_enabled_*",
    ),
    row_of(
        "astropy.cosmology",
        "astropy.cosmology",
        {"": Option(None, _read_cosmology, _write_cosmology)},
        watch=lambda cosmology: lambda: cosmology.default_cosmology._value,
        covers="astropy.*.default_cosmology.set",
    ),
    row_of(
        "astropy.coordinates",
        "astropy.coordinates",
        {
            "ephemeris": attribute("solar_system_ephemeris._value", "builtin"),
            "galactocentric": Option(None, _read_galactocentric, _write_galactocentric),
            "erfa_astrom": Option(None, _read_astrometry, _write_astrometry),
        },
        watch=_watch_coordinates,
        covers="astropy.*.solar_system_ephemeris.set astropy.*.galactocentric_frame_defaults.set "
        "astropy.*.erfa_astrom.set",
    ),
)
