"""Errors and warnings give the path to the value that is at fault."""

import dataclasses
import functools
import os
import threading
from collections import Counter

import numpy as np
import pytest

from swimpool import notices
from swimpool.capture import naming
from swimpool.capture.fingerprints import paths
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.values import dump_value


@pytest.fixture
def warnings(monkeypatch):
    given = []
    monkeypatch.setattr(notices, "_given", {})
    monkeypatch.setattr(notices, "_deliver", given.append)
    monkeypatch.setattr(paths, "_checks", Counter())
    return given


def script(text, **variables):
    exec(text, variables := {"__name__": "a_script", **variables})
    return variables["f"]


@dataclasses.dataclass
class Model:
    cache: object


class Slotted:
    __slots__ = ("cache",)

    def __init__(self, cache):
        self.cache = cache


class Careful:
    def __init__(self, cache):
        self.guard, self.cache = threading.Lock(), cache

    def __getstate__(self):
        return {"cache": self.cache}


class Restless:
    def __getstate__(self):
        return {"token": os.urandom(8)}


class OnlyForPickle:
    def __reduce_ex__(self, protocol):
        assert protocol == 5, "only protocol 5"
        return OnlyForPickle, ()


USES_MODEL = "def f(): return model"
PLACES = {
    "f -> model -> cache": lambda x: script(USES_MODEL, model=Model(x)),
    "f -> model[1]['k'] -> cache": lambda x: script(USES_MODEL, model=[0, {"k": Slotted(x)}]),
    "f -> model[0] -> cache": lambda x: script(USES_MODEL, model=np.array([Careful(x)])),
    "f -> g -> held": lambda x: script("def f(): return g()\ndef g(): return f(), held", held=x),
    "f -> option": lambda x: script("def f(a, b=1, option=x): pass", x=x),
    "f -> C -> shared": lambda x: script("class C: shared = x\ndef f(): return C", x=x),
    "<lambda> -> x": lambda x: lambda: x,
    "print -> file": lambda x: functools.partial(print, file=x),
    "argument 2 -> cache": lambda x: (None, 0, Model(x)),
    "argument model": lambda x: ({"model": x},),
}


@pytest.mark.parametrize("path", PLACES)
def test_what_cannot_be_pickled_is_named(path):
    root = PLACES[path](threading.Lock())
    with pytest.raises(TypeError) as raised:
        dump_value(root)
    paths.explain_unpicklable(raised.value, root, Catalog())
    [note] = raised.value.__notes__
    assert note.startswith(f"{path} cannot be pickled")
    assert "it is a _thread.lock" in note
    assert "initializer" in note


@pytest.mark.parametrize("path", PLACES)
@pytest.mark.parametrize(
    ("kind", "verdict"),
    [(Restless, " is different each time"), (OnlyForPickle, " cannot be fingerprinted")],
)
def test_what_defeats_reuse_is_named(warnings, path, kind, verdict):
    paths.warn_of_unstable(PLACES[path](kind()), Catalog())
    [warning] = warnings
    assert warning.startswith(path + verdict)


@pytest.mark.parametrize("path", PLACES)
def test_plain_data_gets_no_warning(warnings, path):
    data = [np.ones(10**5), {"a", 1}, np.random.default_rng(), 10**5000, np.float32(1), int, len]
    paths.warn_of_unstable(PLACES[path](data), Catalog())
    assert warnings == []


@pytest.mark.parametrize(
    ("before", "after"),
    [(1.0, 2.0), (np.zeros(10**5), np.ones(10**5)), ({"a": 1, "b": 1}, {"b": 1, "a": 1})],
    ids=["number", "array", "order"],
)
def test_an_outline_shows_where_a_value_has_changed(before, after):
    def roots(value):
        return {"f": script("def f(): return same, model", same=[1, 2], model=Model(value))}

    outline = paths.checked_outline(roots(before))
    assert paths.differences(roots(before), outline) == []
    assert paths.differences(roots(after), outline) == ["f -> model -> cache"]
    assert paths.differences(roots(before) | {"mp.dps": 50}, outline) == ["mp.dps"]


def test_an_outline_is_small_whatever_the_value():
    rows = [[[str(n)] * 300 for n in range(300)] for _ in range(30)]
    assert len(dump_value(paths.checked_outline({"rows": rows}))) < 50_000


def test_a_package_with_no_record_hides_no_other_of_a_target_folder(tmp_path):
    for name in "abcdefgh":
        (tmp_path / f"{name}-1.dist-info").mkdir()
    for name in "bdf":
        (tmp_path / f"{name}-1.dist-info/RECORD").write_text(f"{name}/__init__.py,,")
    assert sorted(naming._installed_in(str(tmp_path))) == [f"{tmp_path}/{name}/" for name in "bdf"]
