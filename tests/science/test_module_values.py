"""A module's values that keep caches are still sent when the script really changes them."""

import pytest

REGISTRY = "import pint\nunits = pint.UnitRegistry()\ndef f(): return str(units('2 km').to({!r}))"
LIBRARY = """
import ctypes
libm = ctypes.CDLL("libm.so.6")
libm.pow.argtypes, libm.pow.restype = [ctypes.c_double] * 2, ctypes.c_double
def f(): return libm.pow(2, 3)
"""
COSMOLOGY = """
from astropy.cosmology import FlatLambdaCDM
cosmology = FlatLambdaCDM(70, 0.3)
def f(): return cosmology.meta["note"]
"""


@pytest.mark.parametrize(
    ("module", "change", "answer"),
    [
        (REGISTRY.format("lap"), "m.units.define('lap = 500 m')", "4.0 lap"),
        (REGISTRY.format("m"), "m.units.formatter.default_format = '~'", "2000.0 m"),
        (LIBRARY, "m.libm.pow.errcheck = lambda result, *_: -result", "-8.0"),
        (COSMOLOGY, "m.cosmology.meta['note'] = 'flat'", "flat"),
    ],
    ids=["a unit", "a format", "errcheck", "meta"],
)
def test_the_scripts_change_reaches_calls(farm, module, change, answer):
    farm.write(module, "m.py", prelude="")
    farm.write(f"import m\n{change}\nprint(swimpool.Pool(1).submit(m.f).result())")
    script = farm.start(SWIMPOOL_RUN=None)
    assert (script.wait(), script.out, script.err) == (0, answer + "\n", "")
