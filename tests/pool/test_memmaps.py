import itertools
import os
import pickle
import sys
import tempfile

import joblib
import numpy as np
import pytest

from swimpool import notices
from swimpool.capture.calls import call_keys
from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code
from swimpool.capture.errors import error_text
from swimpool.capture.loader import CannotLoad, Loader
from swimpool.capture.pickling import files
from swimpool.capture.stored import libraries

ITEMS = 1 << 18  # enough for a read-only map to travel as its file


def fill(out, index, value):
    out[index] = value


def where(array):
    return array.filename and str(array.filename), array.flags.writeable, float(array[-1])


def block_of(array):
    return Capturer(None, (), Code()).function(where).one((array,), {})


def key_of(array):
    return call_keys(block_of(array).inputs)


def run_here(block):
    call, (item,) = Loader(block.blobs).load(block.function, block.inputs, 0, 1)
    return call(item)


@pytest.fixture(autouse=True)
def warnings(monkeypatch):
    given = []
    monkeypatch.setattr(notices, "_given", {})
    monkeypatch.setattr(notices, "_deliver", given.append)
    monkeypatch.setattr("sys.path", sys.path.copy())  # a loader changes it
    return given


@pytest.fixture
def out(tmp_path):
    return np.memmap(tmp_path / "out", float, "w+", offset=24, shape=(4, 3))


@pytest.fixture
def data(tmp_path):
    np.save(tmp_path / "data.npy", np.arange(float(ITEMS)))
    return np.load(tmp_path / "data.npy", mmap_mode="r")


def test_the_example_from_joblibs_manual(pool, out):
    with joblib.parallel_config(backend=pool.joblib()):
        joblib.Parallel()(joblib.delayed(fill)(out, i, i + 1) for i in range(4))
    assert out[:, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "view",
    [lambda m: m[1:], lambda m: m.T, lambda m: m[::-1, 1], np.asarray, lambda m: m.view("i8")],
)
def test_writes_to_a_view_arrive(pool, out, view):
    expected = np.zeros(out.shape)
    fill(view(expected), 0, 7)
    pool.submit(fill, view(out), 0, 7).result()
    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize("view", [lambda m: m, np.asarray])
def test_writes_to_the_rows_of_a_map_arrive(pool, out, view):
    list(pool.map(fill, view(out), itertools.repeat(1), range(4)))
    assert out[:, 1].tolist() == [0, 1, 2, 3]


def test_writes_to_a_captured_map_arrive(pool, tmp_path):
    large = np.asarray(np.memmap(tmp_path / "large", float, "w+", shape=ITEMS))
    list(pool.map(lambda i: fill(large, i, i), range(4)))
    assert large[:4].tolist() == [0, 1, 2, 3]


def test_a_result_is_a_copy(pool, out):
    row = pool.submit(lambda: out[0]).result()
    out[0] = 1
    assert row.tolist() == [0, 0, 0]


def test_a_read_only_map_of_any_size(pool, tmp_path):
    np.memmap(tmp_path / "huge", "u1", "w+", shape=3 << 30)[-1] = 5  # the rest is a hole
    huge = np.memmap(tmp_path / "huge", "u1", "r")
    assert pool.submit(where, huge).result() == (str(tmp_path / "huge"), False, 5)
    with pytest.raises(pickle.PicklingError, match='mode "c"'):
        pool.submit(where, np.memmap(tmp_path / "huge", "u1", "c")).result()


def test_private_changes_travel(pool, data):
    private = np.load(data.filename, mmap_mode="c")
    private[-1] = -1
    assert pool.submit(where, private).result()[2] == -1


@pytest.mark.parametrize("fate", ["deleted", "replaced", "nameless", "emptied by every element"])
def test_writes_that_would_be_lost_are_refused(pool, out, fate, monkeypatch):
    if fate == "nameless":
        with tempfile.TemporaryFile() as file:
            out = np.memmap(file, float, "w+", shape=(4, 3))
    elif fate == "emptied by every element":
        monkeypatch.setattr(files, "mapped_before_pool", set())
        files.note_shared_pool()
    else:
        out.filename.unlink()
        if fate == "replaced":
            out.filename.write_bytes(bytes(120))
    out[0] = 2
    assert pool.submit(lambda: (out.sum(), (out + 1)[0].tolist())).result() == (6, [3, 3, 3])
    with pytest.raises(ValueError, match=r"would be lost.*(has a name|below Pool)"):
        pool.submit(fill, out, 0, 1).result()


def test_a_system_without_proc_sends_copies(pool, out, data, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PROC", str(tmp_path / "proc"))
    files.note_shared_pool()
    assert pool.submit(where, data).result()[2] == ITEMS - 1
    assert pool.submit(np.sum, out).result() == 0
    with pytest.raises(ValueError, match="only on Linux"):
        pool.submit(fill, out, 0, 1).result()
    with open(tmp_path / "out") as file:
        assert files.path_of(file.fileno(), file.name) == str(tmp_path.resolve() / "out")


def test_a_librarys_class_is_named_though_its_module_is_not_loaded_yet(farm):
    farm.write("""
        import numpy
        array = numpy.ones(3).view(numpy.recarray)
        print(swimpool.Pool(1).submit(lambda a: type(a) is numpy.rec.recarray, array).result())
    """)
    script = farm.start(SWIMPOOL_RUN=None)
    assert (script.wait(), script.out) == (0, "True\n")


@pytest.mark.parametrize("view", [np.ma.masked_array, lambda a: a.view(np.recarray)])
def test_a_write_to_a_copy_does_not_reach_later_calls(pool, view):
    def halve(array):
        array /= 2
        return float(array[0])

    array = view(np.ones(ITEMS))
    assert [pool.submit(halve, array).result() for _ in range(5)] == [0.5] * 5


def test_another_host_does_not_write(out, monkeypatch):
    block = block_of(out[0])
    monkeypatch.setattr(libraries, "file_identity", lambda path: ("another kernel", 1, 1))
    with pytest.raises(CannotLoad) as caught:
        run_here(block)
    assert "overwrite each other's pages" in error_text(caught.value.body)


def test_no_other_process_reuses_a_call_that_can_write(out, warnings, monkeypatch):
    before = key_of(out)
    monkeypatch.setattr(files, "THIS_PROCESS", b"the next seed")
    assert key_of(out) != before
    assert len(warnings) == 1


@pytest.mark.parametrize("settled_seconds", [0, 1000])
def test_a_read_only_map_counts_by_content(data, warnings, settled_seconds, monkeypatch):
    monkeypatch.setattr(files, "SETTLED_SECONDS", settled_seconds)
    before = key_of(data)
    assert before == key_of(pickle.loads(pickle.dumps(data, 4)))
    np.load(data.filename, mmap_mode="r+")[ITEMS // 3] = -1
    if not settled_seconds:
        os.utime(data.filename, (1, 1))  # as if the clock had moved on
    assert key_of(data) != before
    assert not warnings


def test_a_worker_takes_only_the_content_that_the_script_saw(data):
    block = block_of(data)
    os.utime(data.filename, (1, 1))
    assert run_here(block) == (str(data.filename), False, ITEMS - 1)
    np.load(data.filename, mmap_mode="r+")[0] = -1
    with pytest.raises(CannotLoad) as changed:
        run_here(block)
    assert "is not as it was" in error_text(changed.value.body)
    data.filename.unlink()
    with pytest.raises(CannotLoad) as missing:
        run_here(block)
    assert "that all hosts share" in error_text(missing.value.body)


def test_a_map_that_every_element_empties_is_refused_in_a_shared_run(farm):
    farm.write("""
        import numpy
        out = numpy.memmap("out.dat", float, "w+", shape=2)
        print(swimpool.Pool().submit(lambda: out.__setitem__(0, 1)).exception())
    """)
    assert "Create it below Pool()" in farm.finish([farm.start()])
