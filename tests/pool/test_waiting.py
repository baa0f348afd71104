"""`wait`, both kinds of `as_completed`, and callbacks."""

import sys
import weakref
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, Future, as_completed, wait

import pytest

from tests.farm import PATIENCE_S, wait_for


@pytest.fixture(params=["standard", "pool's"])
def completed(request, pool):
    return as_completed if request.param == "standard" else pool.as_completed


def test_wait_returns_when_it_is_asked_to(pool, occupy, board):
    held, good = occupy(pool), pool.submit(abs, 0)
    assert wait([held, good], return_when=FIRST_COMPLETED) == ({good}, {held})
    bad = pool.submit(int, "x")
    assert wait([held, good, bad], return_when=FIRST_EXCEPTION) == ({good, bad}, {held})
    assert wait([held, good], timeout=0.01) == ({good}, {held})
    board.release()
    assert wait([held, good, good]) == ({held, good}, set())


def test_as_completed_yields_each_once_as_it_ends(pool, occupy, board, completed):
    held, quick = occupy(pool), pool.submit(abs, 0)
    futures = completed([held, quick, quick])
    assert next(futures) is quick
    board.release()
    assert list(futures) == [held]
    assert list(completed([])) == []


def test_as_completed_yields_what_is_done_and_then_times_out(pool, occupy, completed):
    held, quick = occupy(pool), pool.submit(abs, 0)
    quick.result()
    futures = completed([held, quick], timeout=0)
    assert next(futures) is quick
    with pytest.raises(TimeoutError, match="unfinished"):
        next(futures)


def test_as_completed_keeps_no_future_that_it_has_yielded(pool, completed):
    futures = completed([pool.submit(abs, x) for x in range(3)])
    reference = weakref.ref(next(futures))
    wait_for(lambda: reference() is None)
    assert len(list(futures)) == 2


def test_futures_are_added_during_the_loop(pool):
    futures, seen = pool.as_completed([pool.submit(abs, 1)]), []
    for future in futures:
        seen.append(x := future.result())
        if x < 8:
            futures.add(pool.submit(abs, 2 * x))
            futures.add(pool.submit(abs, 2 * x + 1))
    assert sorted(seen) == list(range(1, 16))


def test_finished_futures_come_in_the_order_in_which_they_ended(solo):
    futures = []
    for x in range(5):
        futures.append(solo.submit(abs, x))
        futures[-1].result()
    assert list(solo.as_completed(futures[::-1])) == futures


def test_a_future_from_elsewhere_may_be_among_them(pool):
    foreign, ours = Future(), pool.submit(abs, 0)
    futures = pool.as_completed([foreign, ours])
    assert next(futures) is ours
    foreign.set_result(None)
    assert list(futures) == [foreign]


def test_a_callback_that_exits_does_not_stop_the_pool(solo, occupy, board, capsys):
    occupy(solo).add_done_callback(lambda _: sys.exit("from the callback"))
    later = solo.submit(abs, -1)
    board.release()
    assert later.result(PATIENCE_S) == 1
    assert "SystemExit: from the callback" in capsys.readouterr().err
