"""A call either runs or is cancelled, and everyone is told the same."""

import asyncio
import queue
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed, wait

import pytest

from tests.farm import PATIENCE_S, wait_for
from tests.pool.calls import wait_until_exists


def test_a_pending_call_is_cancelled_and_never_runs(solo, occupy, board, drain):
    occupy(solo)
    future, told = solo.submit(board.step, "pending"), []
    future.add_done_callback(told.append)
    assert not future.running()
    assert future.cancel()
    assert told == [future]
    assert (future.cancelled(), future.done(), future.cancel()) == (True, True, True)
    with pytest.raises(CancelledError):
        future.result()
    assert drain(solo) == ["held"]


def test_a_running_call_cannot_be_cancelled(solo, occupy, board):
    future = occupy(solo)
    assert not future.cancel()
    assert future.running()
    board.release()
    assert future.result() == "held"


def test_a_call_shows_as_running_unasked(solo, occupy):
    future = occupy(solo)
    wait_for(future.running)
    assert not future.done()


def test_calls_in_a_chunk_behind_a_long_one_are_cancelled(solo, board, drain):
    def step(x):
        return board.step(x, x == 0) if x >= 0 else x

    list(solo.map(step, range(-2000, 0)))  # so it counts as quick
    futures = [solo.submit(step, x) for x in range(-20, 20)]
    while not board.started():  # no sleep: the chunk is soon taken back anyway
        pass
    assert all(future.cancel() for future in futures[21:])
    assert drain(solo) == ["0"]


def test_cancelling_races_with_starting(pool, board):
    futures = [pool.submit(board.step, x) for x in range(400)]
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: [f.cancel() for f in futures[::-1]][::-1], "ab")
    assert not wait(futures, PATIENCE_S).not_done
    assert first == second == [future.cancelled() for future in futures]
    assert sorted(map(int, board.started())) == [x for x in range(400) if not first[x]]


def test_two_threads_cancel_and_the_callback_runs_once(solo, occupy):
    occupy(solo)
    futures, told = [solo.submit(abs, x) for x in range(50)], []
    for future in futures:
        future.add_done_callback(told.append)
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda _: all(future.cancel() for future in futures), "ab"))
    assert sorted(map(id, told)) == sorted(map(id, futures))


def test_a_callback_cancels_and_submits(solo, board, tmp_path):
    first = solo.submit(board.step, "first", True)
    second = solo.submit(wait_until_exists, tmp_path / "end")
    third, told = solo.submit(board.step, "third"), queue.SimpleQueue()
    first.add_done_callback(lambda _: told.put((third.cancel(), solo.submit(abs, -1))))
    board.release()
    try:
        cancelled, added = told.get(timeout=PATIENCE_S)
    finally:
        (tmp_path / "end").touch()
    assert (cancelled, added.result(), second.done()) == (True, 1, True)
    assert board.started() == ["first"]


def test_cancel_does_not_wait_for_a_callback_that_waits_for_it(solo, board, tmp_path):
    first = solo.submit(board.step, "first", True)
    solo.submit(wait_until_exists, tmp_path / "end")
    third = solo.submit(abs, 0)
    in_callback, cancelled, in_time = threading.Event(), threading.Event(), queue.SimpleQueue()
    first.add_done_callback(lambda _: (in_callback.set(), in_time.put(cancelled.wait(PATIENCE_S))))
    board.release()
    try:
        assert in_callback.wait(PATIENCE_S)
        assert third.cancel()
    finally:
        cancelled.set()
        (tmp_path / "end").touch()
    assert in_time.get()


def test_waiters_are_woken_by_a_cancellation(solo, occupy):
    occupy(solo)
    future = solo.submit(abs, 0)
    with ThreadPoolExecutor(3) as threads:
        waiters = [
            threads.submit(lambda: wait([future], PATIENCE_S).done),
            threads.submit(lambda: set(as_completed([future], PATIENCE_S))),
            threads.submit(lambda: set(solo.as_completed([future], PATIENCE_S))),
        ]
        wait_for(lambda: all(waiter.running() for waiter in waiters))
        assert future.cancel()
        assert [waiter.result() for waiter in waiters] == [{future}] * 3


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_an_abandoned_map_cancels_the_rest(solo, board, drain, how):
    results = solo.map(board.step, range(10_000), [False] + [True] * 9999)
    assert next(results) == 0
    wait_for(lambda: "1" in board.started())
    if how == "closed":
        results.close()
    else:
        del results
    assert drain(solo) == ["0", "1"]


def test_a_map_that_times_out_cancels_the_rest(solo, occupy, board, drain):
    occupy(solo)
    results = solo.map(board.step, range(10), timeout=0.05)
    with pytest.raises(TimeoutError, match=r"call 0 of .*step"):
        next(results)
    assert drain(solo) == ["held"]


def test_a_map_that_raises_cancels_the_rest(solo, board, drain):
    results = solo.map(lambda x: board.step(1 // x, True), [0, 1, -1, -1])
    wait_for(board.started)
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert drain(solo) == ["1"]


def test_asyncio_awaits_and_cancels(solo, occupy, board, drain):
    async def main():
        loop = asyncio.get_running_loop()
        powers = await asyncio.gather(*(loop.run_in_executor(solo, pow, 2, x) for x in range(4)))
        assert powers == [1, 2, 4, 8]
        with pytest.raises(ValueError, match="invalid literal"):
            await loop.run_in_executor(solo, int, "x")
        occupy(solo)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(loop.run_in_executor(solo, board.step, "pending"), 0.01)

    asyncio.run(main())
    assert drain(solo) == ["held"]
