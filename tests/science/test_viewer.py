"""Libraries' values in a run's results are read without the script."""

import sys

import pytest

import swimpool
from swimpool.capture.viewer import StandIn
from tests.science.test_classes import python

SCRIPT = """
import ctypes, mpmath, numba, pydantic, sympy, torch, swimpool

class Settings(pydantic.BaseModel):
    t: float = 2.0

class Ramp(sympy.Function): pass

@numba.experimental.jitclass([("n", numba.int64)])
class Counter:
    def __init__(self, n): self.n = n

@numba.njit("int64(int64)")
def double(x): return 2 * x

def f(settings, kernel, native):
    ramp = Ramp(sympy.Symbol("t")) + 1
    return settings, ramp, Counter(kernel(2)), torch.arange(3.0), mpmath.matrix([1, 2])

with swimpool.Pool(1, run="run") as pool:
    pool.submit(f, Settings(), double, ctypes.CDLL(None).abs).result()
"""


@pytest.mark.slow
def test_data_is_rebuilt_and_code_is_not(tmp_path, monkeypatch):
    python(tmp_path, SCRIPT, seed=1)
    (call,) = swimpool.results(tmp_path / "run")
    settings, ramp, counter, tensor, matrix = call.result
    assert repr(call.args) == "(Settings(t=2.0), double, abs())"
    assert (settings.t, str(ramp), counter.n) == (2.0, "Ramp(t) + 1", 4)
    assert (tensor.tolist(), list(matrix)) == ([0, 1, 2], [1, 2])

    monkeypatch.setitem(sys.modules, "torch", None)  # as if it were not installed
    (call,) = swimpool.results(tmp_path / "run")
    assert isinstance(call.result[3], StandIn) and call.result[2].n == 4
