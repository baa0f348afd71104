"""For each row of the table of settings: statements that change it, and how that shows."""

import json
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple


class Example(NamedTuple):
    row: str
    change: str
    probe: str  # an expression whose value, or exception, the change alters
    counts: bool = True


LIGHT_IMPORTS = """
import calendar, csv, decimal, locale, logging, sys, warnings
import matplotlib as mpl, numpy as np, scipy.special, sklearn
"""
LIGHT = [
    Example("recursion_limit", "sys.setrecursionlimit(5000)", "sys.getrecursionlimit()"),
    Example("int_max_str_digits", "sys.set_int_max_str_digits(0)", "len(str(10**5000))"),
    Example("decimal", "decimal.getcontext().prec = 50", "decimal.Decimal(1) / 7"),
    Example(
        "decimal",
        "decimal.setcontext(decimal.ExtendedContext)",
        "decimal.Decimal(1) / 0, decimal.Decimal(2) / 3",
    ),
    Example(
        "locale",
        "locale.setlocale(locale.LC_COLLATE, 'C.UTF-8')",
        "locale.setlocale(locale.LC_COLLATE)",
    ),
    Example("csv_field_size_limit", "csv.field_size_limit(3)", "list(csv.reader(['long']))"),
    Example("warnings", "warnings.filterwarnings('error', 'odd')", "warnings.warn('odd')"),
    Example(
        "logging",
        "logging.getLogger('sim').setLevel('DEBUG')",
        "logging.getLogger('sim.inner').isEnabledFor(logging.DEBUG)",
        counts=False,
    ),
    Example("numpy.errors", "np.seterr(under='raise')", "np.float64(1e-300) * 1e-300"),
    Example("numpy.printing", "np.set_printoptions(precision=2)", "str(np.array([1 / 3]))"),
    Example(
        "numpy.printing",
        "np.set_printoptions(threshold=3, formatter={'int': lambda x: f'<{x}>'})",
        "str(np.arange(9))",
    ),
    Example("scipy.special", "scipy.special.seterr(singular='raise')", "scipy.special.gammaln(0)"),
    Example(
        "sklearn", "sklearn.set_config(assume_finite=True)", "sklearn.utils.check_array([[np.nan]])"
    ),
    Example("matplotlib", "mpl.rcParams['lines.linewidth'] = 7", "mpl.rcParams['lines.linewidth']"),
    Example(
        "matplotlib",
        "mpl.rc('axes', prop_cycle=mpl.cycler(color='rg') + mpl.cycler(ls=['-', ':']))",
        "sorted(mpl.rcParams['axes.prop_cycle'].by_key().items())",
    ),
]
# This row reads the script's text, so only a real script shows it.
ASSIGNED = Example("assigned", "calendar.mdays[2] = 30", "calendar.monthrange(2001, 2)[1]")

HEAVY_IMPORTS = """
import astropy.coordinates as co, astropy.cosmology as cosmo, astropy.table, astropy.units as u
import gmpy2, h5py, jax, mpmath, numba, pandas as pd, polars as pl, sympy, torch, xarray as xr
import jax.numpy as jnp
from astropy.coordinates.erfa_astrom import ErfaAstromInterpolator, erfa_astrom
from astropy.units import imperial
from astropy.utils import iers
"""
_TF32 = "torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision"
HEAVY = [
    Example("mpmath", "mpmath.mp.dps = 50", "str(mpmath.sqrt(2)), mpmath.mp.dps"),
    Example("mpmath", "mpmath.iv.dps = 30", "str(mpmath.iv.sqrt(2))"),
    Example("mpmath", "mpmath.mp.trap_complex = True", "mpmath.sqrt(-1)"),
    Example("mpmath", "mpmath.mp.pretty = True", "repr(mpmath.mpf(1))"),
    Example("gmpy2", "gmpy2.set_context(gmpy2.ieee(32))", "gmpy2.mpfr('1e-42') / 3"),
    Example("gmpy2", "gmpy2.get_context().precision = 200", "gmpy2.sqrt(2), gmpy2.mpc(1) / 3"),
    Example("gmpy2", "gmpy2.get_context().real_prec = 90", "gmpy2.mpc(1) / 3"),
    Example(
        "sympy",
        "sympy.core.parameters.global_parameters.distribute = False",
        "2 * (sympy.Symbol('x') + 1)",
    ),
    Example("sympy", "sympy.init_printing(order='rev-lex')", "sympy.sstr(sympy.Symbol('x') + 1)"),
    Example("torch", "torch.set_default_dtype(torch.float64)", "torch.ones(1).dtype"),
    Example("torch", "torch.set_default_device('meta')", "torch.ones(1).device"),
    Example("torch", "torch.set_grad_enabled(False)", "torch.ones(1, requires_grad=True).sin()"),
    Example("torch", "torch.autograd.set_detect_anomaly(True)", "torch.is_anomaly_enabled()"),
    Example(
        "torch",
        "torch.set_deterministic_debug_mode('warn')",
        "torch.is_deterministic_algorithms_warn_only_enabled()",
    ),
    Example(
        "torch",
        "torch.set_autocast_enabled('cpu', True)",
        "(torch.ones(1, 1) @ torch.ones(1, 1)).dtype, torch.is_autocast_enabled('cpu')",
    ),
    Example("torch", "torch.backends.cuda.matmul.fp32_precision = 'tf32'", _TF32),
    Example("torch", "torch.backends.cuda.matmul.allow_tf32 = True", _TF32),
    Example(
        "torch",
        "torch.set_float32_matmul_precision('medium')",
        "torch.get_float32_matmul_precision()",
    ),
    Example("torch", "torch.backends.cudnn.allow_tf32 = False", _TF32),
    Example("torch", "torch.backends.cudnn.benchmark = True", "torch.backends.cudnn.benchmark"),
    Example("torch", "torch.set_printoptions(precision=9)", "str(torch.ones(1, device='cpu') / 3)"),
    Example("jax", "jax.config.update('jax_enable_x64', True)", "jnp.ones(1).dtype"),
    Example("jax", "jax.config.update('jax_debug_nans', True)", "jnp.log(-1.0)"),
    Example(
        "jax",
        "jax.config.update('jax_numpy_dtype_promotion', 'strict')",
        "jnp.result_type(jnp.float32, jnp.int32)",
    ),
    Example("jax", "jax.config.update('jax_default_prng_impl', 'rbg')", "jax.random.key(0).dtype"),
    Example(
        "jax",
        "jax.config.update('jax_platforms', 'cpu')",
        "jax.config.jax_platforms",
        counts=False,
    ),
    Example("numba", "numba.config.DISABLE_JIT = True", "type(numba.njit(lambda: 1)).__name__"),
    Example("pandas", "pd.set_option('display.max_rows', 2)", "str(pd.Series(range(99)))"),
    Example(
        "pandas", "pd.options.display.float_format = '{:.1f}'.format", "str(pd.Series([1 / 3]))"
    ),
    Example(
        "xarray",
        "xr.set_options(keep_attrs=False)",
        "xr.DataArray([1], attrs={'unit': 'm'}).mean().attrs",
    ),
    Example("polars", "pl.Config.set_tbl_rows(2)", "str(pl.DataFrame({'a': range(9)}))"),
    Example("polars", "pl.Config.set_float_precision(1)", "str(pl.Series([1 / 3]))"),
    Example("h5py", "h5py.get_config().track_order = True", "h5py.get_config().track_order"),
    Example(
        "h5py", "h5py.get_config().bool_names = 'N', 'Y'", "h5py.get_config().bool_names[0] == 'N'"
    ),
    Example("astropy.conf", "iers.conf.auto_max_age = None", "iers.conf.auto_max_age"),
    Example(
        "astropy.conf",
        "astropy.table.conf.auto_colname = 'c{0}'",
        "astropy.table.Table([[1]]).colnames",
    ),
    Example("astropy.units", "imperial.enable()", "u.Unit('mile').to('km')"),
    Example(
        "astropy.units",
        "u.add_enabled_units([u.def_unit('smoot', 1.7 * u.m)])",
        "u.Unit('smoot').to('m')",
    ),
    Example("astropy.units", "u.add_enabled_aliases({'Metre': u.m})", "u.Unit('Metre')"),
    Example("astropy.units", "u.add_enabled_equivalencies(u.spectral())", "(1 * u.m).to(u.Hz)"),
    Example(
        "astropy.cosmology",
        "cosmo.default_cosmology.set('WMAP9')",
        "cosmo.default_cosmology.get().H0",
    ),
    Example(
        "astropy.cosmology",
        "cosmo.default_cosmology.set(cosmo.FlatLambdaCDM(70, 0.3))",
        "cosmo.default_cosmology.get().H(1)",
    ),
    Example(
        "astropy.coordinates",
        "co.galactocentric_frame_defaults.set('pre-v4.0')",
        "co.Galactocentric().galcen_distance",
    ),
    Example(
        "astropy.coordinates",
        "erfa_astrom.set(ErfaAstromInterpolator(300 * u.s))",
        "erfa_astrom.get().mjd_resolution",
    ),
]
# It has to come before the import of `astropy.units`.
CONSTANTS = Example(
    "astropy.constants",
    "import astropy; astropy.physical_constants.set('codata2010')",
    "astropy.constants.G.value",
)

_SHOW = """
def show(probe):
    try:
        return repr(probe())
    except Exception as error:
        return type(error).__name__
"""

_ROUND_TRIP = """
import json, pickle
from swimpool.capture.state import settings
def since_start():
    return {k: v for k, v in settings.read().items() if k not in start or start[k] != v}
def probe(text):
    return show(lambda: eval(text))
report = []
for (_, change, text, _), sent in zip(EXAMPLES, SENT or [None] * len(EXAMPLES)):
    seen = {"default": probe(text)}
    start = settings.read()
    seen["counted by default"] = repr(settings.counted(start, None))
    if sent:
        values = pickle.loads(bytes.fromhex(sent))
        settings.apply(values, values)
        seen["applied"] = probe(text)
        settings.apply(start, values)
        seen["reset"] = probe(text)
    exec(change)
    seen["changed"] = probe(text)
    values = since_start()
    seen |= {"names": sorted(values), "sent": pickle.dumps(values).hex()}
    seen["counted"] = repr(settings.counted(values, None))
    settings.apply(start, values)
    report.append(seen)
print(json.dumps(report))
"""


def python(folder, text, **variables):
    """Runs a script, which must succeed."""
    (folder / "script.py").write_text(textwrap.dedent(text))
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def round_trips(folder, imports, examples):
    """What one process saw of each example, and what a second saw that was sent its settings."""

    def report(sent, seed):
        data = f"EXAMPLES = {[tuple(each) for each in examples]}\nSENT = {sent}\n"
        done = python(folder, imports + _SHOW + data + _ROUND_TRIP, PYTHONHASHSEED=seed)
        assert "swimpool" not in done.stderr, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    first = report(None, "1")
    second = report([each["sent"] for each in first], "2")
    return dict(zip(examples, zip(first, second, strict=True), strict=True))


def check_round_trip(example, first, second):
    assert first["counted by default"] == "{}"
    assert {name.partition(":")[0] for name in first["names"]} == {example.row}
    assert first["changed"] != first["default"]
    assert second["applied"] == first["changed"]
    assert second["reset"] == first["default"]
    assert (first["counted"] != "{}") == example.counts
    assert second["counted"] == first["counted"]


_LAUNCH = """
from swimpool.capture.state import settings
CHANGES = os.path.exists("changes")
def check(call, probe, start):
    expected = show(probe)
    seen = pool.submit(call, f"with {CHANGES}").result()
    assert seen == expected, (call.__name__, seen, expected)
    pool.submit(call, "always").result()
    now = settings.read()
    settings.apply(start, [name for name in now if now[name] != start.get(name, start)])
"""
_FUNCTIONS = """
def probe_{n}():
    return {probe}
def call_{n}(tag):
    note(f"{n} {{tag}}")
    return show(probe_{n})
"""
_STEP = """
    start = settings.read()
    if CHANGES:
        {change}
    check(call_{n}, probe_{n}, start)
"""


def launch(farm):
    """Runs sweep.py to its end, with a new hash seed. It must give no warning."""
    with (farm.folder / "sweep.py").open("a") as script:  # or the run would count as finished
        script.write(f"\nprint('launch {len(farm.elements)}')\n")
    element = farm.start()
    assert f"launch {len(farm.elements) - 1}" in farm.finish([element])
    assert "swimpool: warning" not in element.err


def check_launches(farm, imports, examples):
    """Calls see each setting. A launch recomputes them after it has changed, and only then."""
    fields = [{"n": n, **example._asdict()} for n, example in enumerate(examples)]
    functions = "".join(_FUNCTIONS.format(**each) for each in fields)
    steps = "".join(_STEP.format(**each) for each in fields)
    farm.write(f"{imports}{_SHOW}{_LAUNCH}{functions}with swimpool.Pool() as pool:{steps}")

    def runs():
        return {example: farm.runs()[f"{n} always"] for n, example in enumerate(examples)}

    launch(farm)
    assert runs() == dict.fromkeys(examples, 1)
    (farm.folder / "changes").touch()
    for _ in "changed", "not changed again":
        launch(farm)
        wrong = [each.change for each, count in runs().items() if count != 1 + each.counts]
        assert not wrong, wrong
