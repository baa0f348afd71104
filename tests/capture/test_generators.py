import pytest

from swimpool import notices
from swimpool.capture.pickling import random_warnings
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.large_values import Namer, Shelf

IMPORTS = """
import functools, random, types
import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
rng = np.random.default_rng(1)
"""


@pytest.fixture
def warnings(monkeypatch):
    given = []
    monkeypatch.setattr(notices, "_given", {})
    monkeypatch.setattr(notices, "_deliver", given.append)
    return given


def pickled(value, *, by_name):
    return Shelf(Catalog(), Namer()).dump((value,), by_name=by_name)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("rng", "(x)"),
        ("np.random.RandomState(1)", "(x)"),
        ("random.Random(1)", "(x)"),
        ("stats.qmc.Sobol(2, seed=1)", "(x)"),
        ("rng.normal", "(a Generator)"),
        ("types.SimpleNamespace(rng=rng, data=list(range(50_000)))", "(a Generator)"),
        ("functools.partial(print, rng)", "(a Generator)"),
        ("rng.spawn(3)", None),
        ("np.random.normal, random.random, random.SystemRandom", None),
        ("stats.norm(1, 2)", None),
        ("stats.multivariate_normal([0, 0], seed=1)", None),
        ("DecisionTreeRegressor(random_state=np.random.RandomState(1))", None),
    ],
)
def test_a_captured_generator_gets_one_warning(script, warnings, value, named):
    main = script(f"{IMPORTS}\nx = {value}\ndef f(): return x")
    for _ in range(2):
        random_warnings.check_function(pickled(main.f, by_name=False))
    assert [named in text and "spawn" in text for text in warnings] == ([True] if named else [])


@pytest.mark.parametrize(
    ("values", "warned"),
    [
        ("[rng] * 3", True),
        ("[{'rng': rng, 'data': list(range(50_000))}] * 3", True),
        ("[rng]", False),
        ("rng.spawn(3)", False),
        ("(np.random.default_rng(1) for _ in range(3))", False),
        ("(rng for _ in range(3) if rng.random())", False),
        ("[np.random.rand.__self__] * 3", False),
        ("[stats.multivariate_normal([0, 0], seed=1)] * 3", False),
        ("[clone(DecisionTreeRegressor(random_state=np.random.RandomState(1)))] * 3", False),
    ],
)
def test_one_generator_in_one_state_for_several_calls(script, warnings, values, warned):
    passed = random_warnings.Passed()
    for value in script(f"{IMPORTS}\nvalues = {values}").values:
        passed.check(pickled(value, by_name=True))
    assert len(warnings) == warned
