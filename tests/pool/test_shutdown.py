"""Every way in which a pool ends, and what it leaves."""

import gc
import os
import queue
import threading
from concurrent.futures import BrokenExecutor, CancelledError, wait

import psutil
import pytest

import swimpool
from tests.farm import PATIENCE_S, wait_for


def resources():
    me = psutil.Process()
    return {*threading.enumerate(), *me.children(), *os.listdir("/dev/fd")}


@pytest.fixture(autouse=True)
def nothing_is_left(board):
    before = resources()
    yield
    board.release()
    wait_for(lambda: resources() <= before, "threads, descriptors and processes to go")


def test_the_with_block_waits_and_its_results_outlive_it():
    before = resources()
    with swimpool.Pool(1) as pool:
        future, results = pool.submit(os.getpid), pool.map(abs, range(-5, 0))
    assert resources() <= before
    assert not psutil.pid_exists(future.result(0))
    assert list(results) == [5, 4, 3, 2, 1]
    for late in (lambda: pool.submit(abs, 0), lambda: pool.map(abs, [0])):
        with pytest.raises(RuntimeError, match="after shutdown"):
            late()
    pool.shutdown()
    pool.shutdown(cancel_futures=True)


def test_an_unused_pool_shuts_down():
    before = resources()
    swimpool.Pool(1).shutdown()
    assert resources() <= before


def test_shutdown_without_waiting_lets_the_calls_finish(occupy, board):
    pool = swimpool.Pool(1)
    held, pending, unwanted = occupy(pool), pool.submit(abs, -1), pool.submit(board.step, "no")
    pool.shutdown(wait=False)
    assert not held.done()
    assert unwanted.cancel()
    board.release()
    assert (held.result(), pending.result(), board.started()) == ("held", 1, ["held"])


def test_cancel_futures_drops_all_that_has_not_started(occupy, board):
    pool = swimpool.Pool(1)
    held = occupy(pool)
    futures = [pool.submit(board.step, x) for x in range(600)]
    results = pool.map(board.step, range(10_000))
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in futures)
    assert not wait(futures, 0).not_done
    with pytest.raises(CancelledError):
        next(results)
    board.release()
    pool.shutdown()
    assert (held.result(0), board.started()) == ("held", ["held"])


def test_a_callback_may_shut_the_pool_down(occupy, board):
    pool, told = swimpool.Pool(1), queue.SimpleQueue()
    occupy(pool).add_done_callback(lambda _: told.put(pool.shutdown(cancel_futures=True)))
    futures = [pool.submit(abs, x) for x in range(50)]
    board.release()
    told.get(timeout=PATIENCE_S)
    assert not wait(futures, PATIENCE_S).not_done
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 0)


def test_a_collected_pool_finishes_its_calls_and_goes():
    pool = swimpool.Pool(1)
    future, results = pool.submit(abs, -1), pool.map(abs, range(20), buffersize=2)
    del pool
    gc.collect()
    assert (future.result(), list(results)) == (1, list(range(20)))


def test_a_killed_peer_breaks_the_pool(occupy):
    with swimpool.Pool(1) as pool:
        peer = psutil.Process(pool.submit(os.getppid).result())
        held, pending, results = occupy(pool), pool.submit(abs, 0), pool.map(abs, range(9))
        workers = peer.children()
        peer.kill()
        for use in (held.result, pending.result, results.__next__, lambda: pool.submit(abs, 0)):
            with pytest.raises(BrokenExecutor, match="peer process has ended"):
                use()
        assert not pending.cancel()
    wait_for(lambda: not any(map(lives, workers)))


def lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
