import dataclasses
import json
import subprocess
import sys
import threading
import types

import numpy as np
import pytest

from swimpool.capture import limits
from swimpool.capture.errors import error_text, pack_error, unpack_error
from swimpool.capture.pickling.values import dump_value, load_value
from swimpool.capture.results import Failure, seal, unpack_values
from tests.capture.conftest import pack_values


def round_trip(*values):
    return unpack_values(pack_values([seal(value)[0] for value in values]))


def test_values_keep_their_types():
    values = [1, None, "é", "a", b"x" * 99_000, (1, "b"), ([1],), {"a": {1}}, bytearray(50_000)]
    values += [np.float32(0.1), np.uint64(2**64 - 1), np.bool_(1), np.longdouble(1) / 3]
    found, failed = round_trip(*values)
    assert (found, [*map(type, found)], failed) == (values, [*map(type, values)], False)


@pytest.mark.parametrize("size", [3, 30_000])
def test_a_reused_buffer_is_recorded_as_it_was(size):
    buffer, items = np.zeros(size), []
    for buffer[0] in range(3):
        item, size_bytes = seal(buffer)
        items += [item, 7]
        assert buffer.nbytes <= size_bytes < buffer.nbytes + 400
    found, _ = unpack_values(pack_values(items))
    assert [each[0] for each in found[::2]] == [0, 1, 2]
    assert found[0].flags.writeable


def test_a_value_that_cannot_be_unpickled_fails_alone():
    class Bad:
        def __reduce__(self):
            return int, ("x",)

    (first, second, third), failed = round_trip([1], Bad(), "a")
    assert (first, third, failed) == ([1], "a", True)
    assert isinstance(second, Failure) and isinstance(second.error, ValueError)


def test_results_that_cannot_travel_say_why(monkeypatch):
    with pytest.raises(TypeError) as raised:
        seal([threading.Lock()])
    assert "result" in raised.value.__notes__[-1]
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 1000)
    for value in (bytes(2000), np.zeros(2000)):
        with pytest.raises(ValueError, match="shared file"):
            seal(value)


def test_a_successor_reads_results_as_its_own_classes(script):
    text = "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int"
    data = dump_value(script(text).Point(1))
    assert script(text).Point(1) == load_value(data)
    script("")
    with pytest.raises(AttributeError, match="'Point'"):
        load_value(data)


def test_classes_and_closures_made_in_a_call_come_back(script, capturer, worker):
    main = script("""
        import collections
        BASE = 10
        def f(n):
            return collections.namedtuple("Made", "a")(n), lambda x: x + n + BASE
    """)
    ((made, add),) = worker.run(capturer.function(main.f).one((1,), {}))
    assert (made.a, add(2)) == (1, 13)


class Diverged(OSError):
    def __init__(self, step, *, why):
        super().__init__(f"step {step}: {why}")
        self.step = step


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


@pytest.mark.parametrize(
    "error",
    [
        Diverged(3, why="nan"),
        Frozen(4),
        FileNotFoundError(2, "No such file", "a.txt"),
        ModuleNotFoundError("gone", name="x"),
        UnicodeDecodeError("ascii", b"\xff", 0, 1, "bad"),
        json.JSONDecodeError("bad", "{", 1),
        subprocess.CalledProcessError(2, ["ls"], b"out"),
        ExceptionGroup("both", [KeyError(1), Diverged(1, why="x")]),
        SystemExit(3),
        StopIteration(5),
    ],
    ids=lambda error: type(error).__name__,
)
def test_exceptions_keep_their_type_arguments_and_attributes(error):
    found = unpack_error(pack_error(error, "node7"))
    assert (type(found), str(found), vars(found)) == (type(error), str(error), vars(error))
    assert repr(found.args) == repr(error.args)
    for name in ("filename", "name", "code", "value"):
        assert getattr(found, name, None) == getattr(error, name, None)
    assert "node7" in str(found.__cause__)


def test_the_traceback_shows_the_users_frames_only(script, capturer, worker):
    main = script("class Oops(Exception): pass\ndef f(x):\n    raise Oops(x)")
    with pytest.raises(main.Oops) as raised:
        worker.run(capturer.function(main.f).one(([1],), {}))
    assert 'File "sweep.py", line 3, in f' in str(raised.value.__cause__)
    assert "loader.py" not in str(raised.value.__cause__)


def test_unpicklable_and_huge_parts_become_text():
    error = ValueError("head" + "x" * 5_000_000 + "tail", threading.Lock())
    error.step = 3
    body = pack_error(error, "here")
    found = unpack_error(body)
    assert (type(found), found.step) == (ValueError, 3) and len(body) < 200_000
    assert found.args[0].startswith("head") and found.args[0].endswith("tail")


def test_an_exception_that_cannot_be_rebuilt_still_gives_its_text(script):
    body = pack_error(script("class Gone(Exception): pass").Gone("why"), "here")
    sys.modules["__main__"] = types.ModuleType("__main__")
    assert str(unpack_error(body)) == error_text(body).strip() == "Gone: why"


def test_packing_never_raises():
    class Awkward(Exception):
        def __str__(self):
            raise SystemExit

        def __reduce__(self):
            raise SystemExit

    assert "Awkward" in error_text(pack_error(Awkward(), "here"))
