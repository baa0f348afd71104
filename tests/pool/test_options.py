"""`pool.options` and `pool.put` in a private run."""

import ctypes
import os
import pickle
import subprocess
import time
from datetime import timedelta

import numpy as np
import psutil
import pytest

import swimpool
from swimpool.settings import read_settings
from tests.farm import PATIENCE_S, wait_for
from tests.pool.calls import echo, fail


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_call_that_hangs_in_c_with_the_gil_times_out_and_its_neighbours_do_not(pool):
    def call(x):
        if x == 300:
            ctypes.PyDLL(None).sleep(1000)
        return x

    results = list(pool.options(timeout=0.3, errors="return").map(call, range(600)))
    error = results.pop(300)
    assert type(error) is TimeoutError
    assert "call(300) ran on" in str(error) and "timeout of 0.3 s" in str(error)
    assert results == [*range(300), *range(301, 600)]


def test_a_timeout_ends_children_and_those_that_have_left_their_parents(pool, tmp_path):
    pids = tmp_path / "pids"
    script = f"""
        (setsid sleep 1000 & echo $! >>{pids})
        env -i sleep 1000 & echo $! $$ $PPID >>{pids}
        wait
    """
    future = pool.options(timeout=2).submit(subprocess.run, script, shell=True)
    assert type(future.exception(PATIENCE_S)) is TimeoutError
    started = list(map(int, pids.read_text().split()))
    assert len(started) == 4
    wait_for(lambda: all(map(is_gone, started)), "the call's processes to end")


def test_the_initializer_does_not_count_against_a_timeout():
    with swimpool.Pool(1, initializer=time.sleep, initargs=(1.5,)) as pool:
        assert pool.options(timeout=1).submit(abs, -1).result() == 1


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_a_call_is_retried_as_often_as_asked(pool, board, retries):
    def call(name):
        board.step(name)
        if board.started().count(name) <= 2:
            raise KeyError(board.started().count(name))
        return name

    results = list(pool.options(retries=retries, errors="return").map(call, "abc"))
    assert sorted(board.started()) == sorted("abc" * min(retries + 1, 3))
    if retries < 2:
        assert [error.args for error in results] == [(retries + 1,)] * 3  # the last attempt's
    else:
        assert results == list("abc")


def test_a_timeout_is_retried_too(pool, board):
    def call():
        return board.step("x", hold=not board.started())

    assert pool.options(timeout=1, retries=1).submit(call).result() == "x"
    assert board.started() == ["x", "x"]


def test_errors_can_take_the_place_of_results(pool):
    lenient = pool.options(errors="return")
    first, error, last = lenient.map(lambda x: 1 / x, [1, 0, 2], buffersize=2)
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.5)
    assert type(lenient.submit(os._exit, 3).result()) is swimpool.WorkerLost
    with pytest.raises(KeyError):
        lenient.options(errors="raise").submit(fail, KeyError()).result()


def test_a_pool_inside_a_call_takes_the_same_options(pool):
    def call():
        attempts = []
        with swimpool.Pool() as inner:
            view = inner.options(retries=2, errors="return", cpus=4)
            (error,) = view.map(lambda x: attempts.append(x) or 1 / x, [inner.put(0)])
        return attempts, type(error)

    assert pool.submit(call).result() == ([0, 0, 0], ZeroDivisionError)


def test_blas_threads_follow_the_call_though_the_scheduler_preset_them(monkeypatch):
    def threads():
        import numpy  # noqa: F401
        import threadpoolctl

        libraries = {library["num_threads"] for library in threadpoolctl.threadpool_info()}
        return libraries, os.environ["OMP_NUM_THREADS"]

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "64")
    most = min(2, len(os.sched_getaffinity(0)))
    with swimpool.Pool(2) as pool:
        assert pool.submit(threads).result() == ({1}, "1")
        assert pool.options(cpus=2).submit(threads).result() == ({most}, "2")
        assert pool.submit(threads).result() == ({1}, "1")


def test_each_call_sees_its_own_gpus_and_waits_for_them(monkeypatch, board):
    def call(hold):
        return board.step(os.environ["CUDA_VISIBLE_DEVICES"] or "none", hold)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,7")
    with swimpool.Pool(4) as pool:
        singles = pool.options(gpus=1).map(call, [True] * 3)
        wait_for(lambda: len(board.started()) == 2)
        assert pool.options(gpus=0).submit(call, False).result() == "none"  # past the third
        assert pool.submit(call, False).result() == "GPU-a,7"
        assert sorted(board.started()) == ["7", "GPU-a", "GPU-a,7", "none"]
        board.release()
        assert set(singles) == {"GPU-a", "7"}
        assert pool.options(gpus=2).submit(call, False).result() == "GPU-a,7"


def test_memory_limits_how_many_run_at_once(monkeypatch, board):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    with swimpool.Pool(4) as pool:
        large = pool.options(memory="200M").map(board.step, "abc", [True] * 3)
        wait_for(lambda: len(board.started()) == 2)
        assert pool.submit(board.step, "small").result() == "small"
        assert len(board.started()) == 3
        board.release()
        assert list(large) == list("abc")


def test_a_call_that_a_private_run_can_never_fit_fails_at_once(pool):
    with pytest.raises(ValueError, match=r"abs\(1\) needs 999 CPUs, but this process may use only"):
        pool.options(cpus=999).submit(abs, 1).result()
    assert pool.submit(abs, -1).result() == 1


def test_preferences_do_not_keep_calls_from_running_elsewhere(pool):
    view = pool.options(prefer=lambda x, y=0: [None, "far", ["a.example.org", "b"], []][x % 4])
    assert list(view.map(lambda x: -x, range(20), buffersize=3)) == [-x for x in range(20)]
    assert view.submit(echo, 1, y=2).result() == ((1,), {"y": 2})
    with pytest.raises(TypeError, match="prefer must return a host name"):
        pool.options(prefer=lambda x: 7).submit(abs, 1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"timeout": 0}, "timeout must be greater than 0"),
        ({"timeout": float("nan")}, "timeout must be greater than 0"),
        ({"timeout": "soon"}, "as in 90m"),
        ({"duration": [1]}, "duration must be seconds"),
        ({"duration": float("inf")}, "duration must be finite"),
        ({"retries": -1}, "retries must be from 0 to 100"),
        ({"retries": True}, "retries must be a whole number"),
        ({"errors": "ignore"}, "errors must be 'raise' or 'return'"),
        ({"cpus": 0.5}, "cpus must be a whole number"),
        ({"gpus": -1}, "gpus must be from 0"),
        ({"memory": 4}, "memory='4G'"),
        ({"memory": "4"}, "with a unit"),
        ({"prefer": ["node1"]}, "prefer must be a function"),
        ({"cpu": 2}, "has no 'cpu'. It takes timeout, retries"),
    ],
)
def test_a_bad_option_is_refused_with_advice(pool, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        pool.options(**options)


def test_options_are_taken_as_people_write_them(pool):
    view = pool.options(timeout="1:30:00", duration=timedelta(minutes=1), memory=2e6)
    assert view.options(cpus=np.int64(1), timeout=None).submit(abs, -1).result() == 1


def test_a_time_in_text_keeps_its_fraction_of_a_second(pool):
    with pytest.raises(TimeoutError, match=r"timeout of 0\.1 s"):
        pool.options(timeout="0.1s").submit(time.sleep, PATIENCE_S).result()


def test_a_handle_that_is_taken_for_its_value_says_what_to_do(pool):
    handle = pool.put([1, 2])
    with pytest.raises(TypeError, match="only inside a call"):
        handle[0]
    with pytest.raises(TypeError, match="only inside a call"):
        pool.map(abs, handle)


def test_a_call_gets_the_value_of_a_handle_wherever_that_is(pool):
    value = {"rows": [1, 2], "scale": lambda x: 2 * x}
    handle = pool.put(value)
    value["rows"].append(3)
    assert pool.submit(lambda data: data["rows"], handle).result() == [1, 2]
    assert pool.submit(lambda *, deep: deep[0]["scale"](4), deep=[handle]).result() == 8
    assert list(pool.map(lambda x: handle["scale"](x), range(3))) == [0, 2, 4]
    assert pool.submit(echo, pool.put([pool.put(None)])).result() == (([None],), {})
    assert pickle.loads(pickle.dumps(pool.put([5]))) == [5]


def test_an_array_that_was_put_is_shared_by_calls_and_not_copied(solo):
    def look(array, _):
        return array.ctypes.data, array.flags.writeable, type(array.base.base), array.sum()

    handle = solo.put(np.ones(100_000))
    (seen,) = set(solo.map(look, [handle] * 3, range(3)))
    assert seen[1:] == (False, bytes, 100_000)


def test_a_view_says_that_the_pools_other_methods_are_the_pools(pool):
    with pytest.raises(AttributeError, match=r"a view from options\(\) has no 'put'"):
        pool.options(retries=1).put(1)


@pytest.mark.parametrize("text", ["0", "0.0s", "0m", "0h"])
def test_a_grace_of_zero_may_have_any_unit(monkeypatch, text):
    monkeypatch.setenv("SWIMPOOL_GRACE", text)
    assert read_settings().grace_s == 0
