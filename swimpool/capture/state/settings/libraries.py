"""The rows for installed libraries, apart from torch and astropy."""

import functools
import importlib.util
import operator
import os
import warnings
from collections.abc import Callable
from typing import Any

from swimpool.capture.state.settings.rows import (
    Option,
    Options,
    Row,
    attribute,
    attributes,
    row_of,
)

_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "suppress": False,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "legacy": False,
}


def _write_numpy_errors(numpy: Any, option: str, value: Any) -> None:
    if option == "call":
        numpy.seterrcall(value)
    else:
        numpy.seterr(**{option: value})


def _write_numpy_printing(numpy: Any, option: str, value: Any) -> None:
    # All are given, since it would otherwise reset the formatter.
    numpy.set_printoptions(**numpy.get_printoptions() | {option: value})


def _default_special_errors(special: Any) -> Options:
    return dict.fromkeys(special.geterr(), "ignore") | {"memory": "raise"}


_GMPY2 = (
    *("precision", "real_prec", "imag_prec", "round", "real_round", "imag_round", "emax", "emin"),
    *("subnormalize", "allow_complex", "rational_division", "trap_underflow", "trap_overflow"),
    *("trap_inexact", "trap_invalid", "trap_erange", "trap_divzero"),
)


def _gmpy2_options(context: Any) -> Options:
    """Leaves out those that follow another until they are set. Only the `repr` tells which."""
    text = repr(context)
    return {name: getattr(context, name) for name in _GMPY2 if f" {name}=Default" not in text}


def _write_gmpy2(gmpy2: Any, option: str, value: Any) -> None:
    options = {**_gmpy2_options(gmpy2.get_context()), option: value}
    gmpy2.set_context(gmpy2.context(**{k: v for k, v in options.items() if v is not None}))


def _write_sympy_printing(sympy: Any, pairs: Any) -> None:
    sympy.printing.printer.Printer._global_settings.clear()
    sympy.printing.printer.Printer.set_global_settings(**dict(pairs))


_SYMPY = {
    "evaluate": attribute("core.parameters.global_parameters.evaluate", True),
    "distribute": attribute("core.parameters.global_parameters.distribute", True),
    "exp_is_pow": attribute("core.parameters.global_parameters.exp_is_pow", False),
    "printing": Option(
        (),
        lambda sympy: tuple(sorted(sympy.printing.printer.Printer._global_settings.items())),
        _write_sympy_printing,
    ),
}

_JAX = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_debug_nans": False,
    "jax_debug_infs": False,
    "jax_disable_jit": False,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
    "jax_legacy_prng_key": "allow",
    "jax_enable_custom_prng": False,
    "jax_high_dynamic_range_gumbel": False,
    "jax_softmax_custom_jvp": False,
    "jax_enable_checks": False,
    "jax_check_tracer_leaks": False,
    "jax_debug_key_reuse": False,
    "jax_disable_most_optimizations": False,
    "jax_num_cpu_devices": -1,
}
# These say where and how work is done. They do not count, and an element's environment sets them
# unless the script does.
_JAX_LOCAL = {
    "jax_platforms": None,
    "jax_platform_name": "",
    "jax_compilation_cache_dir": None,
    "jax_persistent_cache_min_compile_time_secs": 1.0,
    "jax_persistent_cache_min_entry_size_bytes": 0,
    "jax_log_compiles": False,
    "jax_traceback_filtering": "auto",
}


def _jax_holders(jax: Any) -> dict[str, Any]:
    holders = jax.config._value_holders
    return {name: holders[name] for name in _JAX | _JAX_LOCAL if name in holders}


def _read_jax(jax: Any) -> Options:
    values = {name: holder.value for name, holder in _jax_holders(jax).items()}
    return {name: getattr(value, "value", value) for name, value in values.items()}  # of an enum


def _default_jax(jax: Any) -> Options:
    inherited = {
        name: os.environ.get(name.upper(), default)
        for name, default in _JAX_LOCAL.items()
        if default is None or isinstance(default, str)
    }
    partitionable = jax.__version_info__ >= (0, 5)
    return {**_JAX, **_JAX_LOCAL, **inherited, "jax_threefry_partitionable": partitionable}


def _watch_jax(jax: Any) -> Callable[[], object]:
    holders, value = list(_jax_holders(jax).values()), operator.attrgetter("value")
    return lambda: list(map(value, holders))


def _read_pandas(pandas: Any) -> Options:
    config = pandas._config.config  # `get_option` would warn of each deprecated option
    return {
        name: functools.reduce(operator.getitem, name.split("."), config._global_config)
        for name in config._registered_options
    }


def _default_pandas(pandas: Any) -> Options:
    return {name: each.defval for name, each in pandas._config.config._registered_options.items()}


def _write_pandas(pandas: Any, option: str, value: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # the script has heard of any deprecation
        pandas.set_option(option, value)


def _watch_pandas(pandas: Any) -> Callable[[], object]:
    sections = [pandas._config.config._global_config]
    for section in sections:
        sections += [each for each in section.values() if type(each) is dict]
    return lambda: list(map(dict.copy, sections))


@functools.cache
def _default_xarray(xarray: Any) -> Options:
    """xarray keeps no defaults, so this runs its small module of options a second time."""
    spec = xarray.core.options.__spec__
    fresh = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fresh)
    return dict(fresh.OPTIONS)


_POLARS = {
    "set_fmt_float": "mixed",
    "set_thousands_separator": "",
    "set_decimal_separator": ".",
    "set_trim_decimal_zeros": False,
}


def _write_polars(polars: Any, option: str, value: Any) -> None:
    import json

    polars.Config.load(
        json.dumps({"environment" if option.isupper() else "direct": {option: value}})
    )


_H5PY = {"track_order": False, "complex_names": ("r", "i"), "bool_names": ("FALSE", "TRUE")}


def _read_h5py(h5py: Any) -> Options:
    options = {name: getattr(h5py.get_config(), name) for name in _H5PY}
    # They start as bytes, but can only be set as text.
    return options | {"bool_names": tuple(map(os.fsdecode, options["bool_names"]))}


_PROPERTY_CYCLE = "axes.prop_cycle"


def _rc_options(parameters: Any) -> Options:
    options = dict(dict.items(parameters))  # indexing it would choose a backend
    for name in ("backend", "backend_fallback", "interactive"):
        options.pop(name, None)
    # A cycler holds a set, and so pickles differently in each process.
    options[_PROPERTY_CYCLE] = sorted(options[_PROPERTY_CYCLE].by_key().items())
    return options


def _write_rc(matplotlib: Any, option: str, value: Any) -> None:
    if option == _PROPERTY_CYCLE:
        value = matplotlib.cycler(**dict(value))
    dict.__setitem__(matplotlib.rcParams, option, value)  # the script has validated it


ROWS = (
    Row(
        "numpy.errors",
        "numpy",
        lambda numpy: numpy.geterr() | {"call": numpy.geterrcall()},
        lambda _: _NUMPY_ERRORS,
        _write_numpy_errors,
        lambda numpy: numpy._core.umath._extobj_contextvar.get,
        covers="numpy.seterr numpy.seterrcall",
    ),
    Row(
        "numpy.printing",
        "numpy",
        lambda numpy: numpy.get_printoptions(),
        lambda _: _NUMPY_PRINTING,
        _write_numpy_printing,
        lambda numpy: numpy._core.printoptions.format_options.get,
        covers="numpy.set_printoptions",
    ),
    Row(
        "scipy.special",
        "scipy.special",
        lambda special: special.geterr(),
        _default_special_errors,
        lambda special, option, value: special.seterr(**{option: value}),
        covers="scipy.special.seterr",
    ),
    Row(
        "sklearn",
        "sklearn",
        lambda sklearn: sklearn.get_config(),
        lambda sklearn: sklearn._config._global_config,  # each thread changes its own copy
        lambda sklearn, option, value: sklearn.set_config(**{option: value}),
        covers="sklearn.set_config",
    ),
    row_of(
        "mpmath",
        "mpmath",
        attributes(
            {
                "mp.prec": 53,
                "mp.rounding": "n",
                "mp.pretty": False,
                "mp.trap_complex": False,
                "iv.prec": 53,
                "iv.pretty": False,
            }
        ),
        covers="mpmath.*.prec mpmath.*.dps mpmath.mp.rounding mpmath.mp.pretty mpmath.iv.pretty "
        "mpmath.mp.trap_complex",
    ),
    Row(
        "gmpy2",
        "gmpy2",
        lambda gmpy2: _gmpy2_options(gmpy2.get_context()),
        lambda gmpy2: _gmpy2_options(gmpy2.context()),
        _write_gmpy2,
        lambda gmpy2: lambda: repr(gmpy2.get_context()),
        covers="gmpy2.set_context gmpy2.get_context.*",
    ),
    row_of("sympy", "sympy", _SYMPY, covers="sympy.*.global_parameters.*"),
    Row(
        "jax",
        "jax",
        _read_jax,
        _default_jax,
        lambda jax, option, value: jax.config.update(option, value),
        _watch_jax,
        lambda option, value: {} if option in _JAX_LOCAL else {option: value},
        covers=" ".join(f"jax.*.{name}" for name in _JAX | _JAX_LOCAL)
        + " *.enable_x64 numpyro.set_platform",
    ),
    row_of(
        "numba",
        "numba",
        attributes({"config.DISABLE_JIT": 0, "config.BOUNDSCHECK": None}),
        covers="numba.*.DISABLE_JIT numba.*.BOUNDSCHECK",
    ),
    Row(
        "pandas",
        "pandas",
        _read_pandas,
        _default_pandas,
        _write_pandas,
        _watch_pandas,
        covers="pandas.options.* pandas.set_option pandas.set_eng_float_format",
    ),
    Row(
        "xarray",
        "xarray",
        lambda xarray: xarray.core.options.OPTIONS.copy(),
        _default_xarray,
        lambda xarray, option, value: xarray.set_options(**{option: value}),
        covers="xarray.set_options",
    ),
    Row(
        "polars",
        "polars",
        lambda polars: polars.Config.state(),
        lambda _: _POLARS,
        _write_polars,
        covers="polars.Config.*",
    ),
    Row(
        "h5py",
        "h5py",
        _read_h5py,
        lambda _: _H5PY,
        lambda h5py, option, value: setattr(h5py.get_config(), option, value),
        covers="h5py.get_config.*",
    ),
    Row(
        "matplotlib",
        "matplotlib",
        lambda matplotlib: _rc_options(matplotlib.rcParams),
        lambda matplotlib: _rc_options(matplotlib.rcParamsOrig),  # with the user's matplotlibrc
        _write_rc,
        lambda matplotlib: lambda: list(dict.values(matplotlib.rcParams)),
        covers="*.rcParams.* matplotlib.*.set_cmap matplotlib.*set_loglevel seaborn.set*",
    ),
)
