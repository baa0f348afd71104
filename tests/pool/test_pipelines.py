"""Futures as arguments."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

import swimpool
from tests.farm import PATIENCE_S
from tests.pool.calls import echo, fail


def test_a_future_stands_for_its_value_at_any_depth(pool):
    one = pool.submit(abs, -1)
    given = pool.submit(echo, one, [(one, {one})], key=SimpleNamespace(of={"a": one}))
    assert given.result() == ((1, [(1, {1})]), {"key": SimpleNamespace(of={"a": 1})})


def test_map_takes_futures_among_plain_values(pool):
    items = [pool.submit(abs, -x) if x % 3 else x for x in range(20)]
    assert list(pool.map(pow, items, [pool.submit(int, 2)] * 20)) == [x * x for x in range(20)]


def test_a_call_that_waits_for_an_input_holds_no_worker(pool, board, occupy):
    after = [pool.submit(str.upper, held) for held in [occupy(pool)] * 3]
    assert pool.submit(abs, -1).result(PATIENCE_S) == 1
    assert after.pop().cancel()
    board.release()
    assert [future.result() for future in after] == ["HELD"] * 2


def test_a_failed_input_fails_a_long_chain_and_names_the_cause(pool, board, occupy):
    last = pool.submit(lambda name: fail(KeyError(name)), occupy(pool))
    for _ in range(2000):
        last = pool.submit(abs, last)
    board.release()
    with pytest.raises(KeyError, match="held") as caught:
        last.result(PATIENCE_S)
    assert "abs was not called, since it needs" in caught.value.__notes__[-1]
    assert "<lambda>('held')" in caught.value.__notes__[-1]


def test_a_returned_error_is_a_value_like_any_other(pool):
    error = pool.options(errors="return").submit(fail, KeyError("k"))
    assert pool.submit(type, error).result() is KeyError


def test_a_future_of_another_pool_is_waited_for(pool, solo, board, occupy):
    after = pool.submit(len, occupy(solo))
    board.release()
    assert after.result() == 4


def test_a_future_that_cannot_stand_for_its_value_says_why(pool):
    one = pool.submit(abs, -1)
    with pytest.raises(TypeError, match="only among the arguments"):
        pool.submit(lambda: one).result()
    with pytest.raises(TypeError, match="map takes futures as items"):
        pool.map(abs, one)
    with pytest.raises(TypeError, match="Only the futures of swimpool"):
        pool.submit(echo, Future()).result()


def test_a_pool_inside_a_call_takes_futures_in_containers_and_copies_no_other_object(pool):
    def run():
        with swimpool.Pool() as inner:
            job = SimpleNamespace(first=inner.submit(abs, -1))
            (same, found), _ = inner.submit(echo, job, {"of": [job.first]}).result()
            failed = inner.submit(abs, inner.submit(fail, KeyError("k")))
            return same is job, found, type(failed.exception())

    assert pool.submit(run).result() == (True, {"of": [1]}, KeyError)
