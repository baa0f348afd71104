"""`swimpool.multiprocessing.Pool`, where it has more to do than CPython's tests ask."""

import itertools
import multiprocessing as standard
import operator
import threading
import time

import numpy as np
import pytest

import swimpool
from swimpool import multiprocessing
from tests.farm import PATIENCE_S
from tests.pool.calls import fail

PORTED = "from swimpool.multiprocessing import Pool\n"


@pytest.fixture(scope="module")
def pool():
    with multiprocessing.Pool(2) as pool:
        yield pool


def test_an_exception_that_is_returned_is_a_result(pool):
    assert [type(each) for each in pool.map(KeyError, "ab")] == [KeyError, KeyError]


def test_the_rows_of_a_starmap_may_differ_in_length(pool):
    rows = [(1, 2), [3, 4], (), (), iter("a"), (5, 6)]
    assert pool.starmap(lambda *xs: xs, rows) == [(1, 2), (3, 4), (), (), ("a",), (5, 6)]


@pytest.mark.parametrize("method", ["imap", "imap_unordered"])
def test_an_input_may_wait_for_earlier_results(pool, method):
    room = threading.Semaphore(2)
    results = getattr(pool, method)(abs, (x for x in range(9) if room.acquire(timeout=PATIENCE_S)))
    assert sorted(x for x in results if not room.release()) == [*range(9)]


def test_imap_goes_on_after_a_call_that_failed(pool):
    results = pool.imap(lambda x: 1 // x, [1, 0, -1])
    assert results.next(PATIENCE_S) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert list(results) == [-1]


def test_an_endless_input_is_read_only_so_far_ahead(monkeypatch):
    monkeypatch.setattr(multiprocessing.imap, "AHEAD_CALLS", 40)
    monkeypatch.setattr(multiprocessing.imap, "STEP_CALLS", 10)
    numbers = itertools.count()
    with multiprocessing.Pool(1) as pool:
        assert len(set(itertools.islice(pool.imap_unordered(abs, numbers), 100))) == 100
        assert next(numbers) <= 141


def test_join_waits_for_an_imap_that_nobody_reads(monkeypatch, tmp_path):
    monkeypatch.setattr(multiprocessing.imap, "AHEAD_CALLS", 4)
    pool = multiprocessing.Pool(1)
    pool.imap(lambda x: (tmp_path / str(x)).touch(), range(20))
    pool.close()
    pool.join()
    assert len(list(tmp_path.iterdir())) == 20


def test_the_callback_of_a_map_may_terminate_the_pool():
    pool = multiprocessing.Pool(2)
    pool.apply_async(time.sleep, (PATIENCE_S,))
    assert pool.map_async(abs, [-1], callback=lambda _: pool.terminate()).get(PATIENCE_S) == [1]
    pool.join()


def test_a_pool_inside_a_call_makes_its_calls_on_the_spot(pool):
    def outer(x):
        with multiprocessing.Pool(4) as inner:
            error = inner.map_async(fail, [1])
            error.wait()
            return inner.map(abs, [x]), list(inner.imap(abs, [x])), error.successful()

    assert pool.apply(outer, (-1,)) == ([1], [1], False)


def test_a_view_of_shared_memory_can_be_read_and_refuses_writes(pool):
    for shared in (standard.RawArray("d", [1, 2]), standard.Array("d", [1, 2]).get_obj()):
        for view in (np.frombuffer(shared), np.ctypeslib.as_array(shared)[:2]):
            assert pool.map(view.__getitem__, [0, 1]) == [1, 2]
            with pytest.raises(ValueError, match="return their data"):
                pool.apply(operator.setitem, (view, 0, 5))


def test_a_lock_among_the_initializers_arguments_is_named():
    with pytest.raises(RuntimeError, match=r"argument 1 of the initializer(.|\n)*share no memory"):
        multiprocessing.Pool(1, print, (standard.Lock(),))


def test_the_other_pool_points_here(pool):
    with pytest.raises(TypeError, match=r"from swimpool\.multiprocessing import Pool"):
        swimpool.Pool(processes=2)
    with pytest.raises(AttributeError, match=r"from swimpool\.multiprocessing import Pool"):
        pool.executor.starmap(pow, [(2, 3)])


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("ending", ["pool.terminate()", ""])
def test_a_script_does_not_wait_for_calls_that_it_has_not_joined(farm, shared, ending):
    farm.write(
        f"""{PORTED}
pool = Pool(2)
pool.apply_async(lambda: (open("began.gate", "w"), hold("never")))
hold("began")
print(pool.map(abs, [-1]))
{ending}"""
    )
    script = farm.start(SWIMPOOL_RUN=farm.run if shared else None)
    assert (script.wait(), script.out) == (0, "[1]\n")


def test_a_new_seed_sees_unordered_results_in_the_same_order(farm):
    farm.write(
        f"""{PORTED}
import swimpool.multiprocessing.imap as limits
limits.AHEAD_CALLS, limits.STEP_CALLS, limits.SLOW_INPUT_S = 12, 4, 60

def f(x):
    note(x)
    time.sleep(os.urandom(1)[0] / 10000)
    return x

with Pool(3) as pool:
    print(list(pool.imap_unordered(f, (x for x in range(60)))), flush=True)
    note(1, "end")
    hold("end")
"""
    )
    first = farm.start()
    farm.wait_for_notes(1, "end")
    farm.wait_until_synced()
    first.kill()
    farm.open("end")
    assert farm.finish([farm.start()]) == first.out != f"{[*range(60)]}\n"
    assert len(farm.notes()) == 60
