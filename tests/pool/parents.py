"""Calls that use the pool. They are apart from the tests so that no worker imports pytest."""

import asyncio
import concurrent.futures
import itertools
import os
import random
import signal
import threading
import time
from pathlib import Path

import swimpool
from tests.pool.calls import echo, fail, wait_until_exists

LEVEL = "as imported"


def fib(pool, n):
    if n < 2:
        return n
    halves = [pool.submit(fib, pool, n - back) for back in (1, 2)]
    return sum(half.result() for half in halves)


def pids(pool, depth, width):
    below = pool.map(pids, itertools.repeat(pool), [depth - 1] * width * bool(depth), [width] * 9)
    return {os.getpid()}.union(*below)


def chain(pool, depth, last=os.getpid, *args):
    return pool.submit(chain, pool, depth - 1, last, *args).result() if depth else last(*args)


def endless(pool):
    return pool.submit(endless, pool).result()


def by_result(pool, futures):
    return [future.result() for future in futures]


def with_a_timeout(pool, futures):
    return [future.result(timeout=90) for future in futures]


def by_polling(pool, futures):
    while not all(future.done() for future in futures):
        time.sleep(0.01)
    return by_result(pool, futures)


def by_wait(pool, futures):
    return by_result(pool, concurrent.futures.wait(futures).done)


def by_as_completed(pool, futures):
    return by_result(pool, concurrent.futures.as_completed(futures))


def by_the_pools_as_completed(pool, futures):
    return by_result(pool, pool.as_completed(futures))


def by_callbacks(pool, futures):
    values, done = [], threading.Semaphore(0)
    for future in futures:
        future.add_done_callback(lambda each: (values.append(each.result()), done.release()))
    assert all(done.acquire(timeout=90) for _ in futures)
    return values


def in_threads(pool, futures):
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        return list(threads.map(lambda future: future.result(), futures))


def by_asyncio(pool, futures):
    async def gather():
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    return asyncio.run(gather())


def by_shutdown(pool, futures):
    pool.shutdown()
    return [future.result(timeout=0) for future in futures]


def as_arguments(pool, futures):
    return pool.submit(list, futures).result()


WAYS_TO_WAIT = [
    *(by_result, with_a_timeout, by_polling, by_wait, by_as_completed, by_the_pools_as_completed),
    *(by_callbacks, in_threads, by_asyncio, by_shutdown, as_arguments),
]


def leaves(pool, wait, depth):
    if not depth:
        return 1
    return sum(wait(pool, [pool.submit(leaves, pool, wait, depth - 1) for _ in range(2)]))


def with_options(pool):
    lenient = pool.options(errors="return", timeout=0.2)
    slow, bad = lenient.submit(time.sleep, 90), lenient.submit(fail, KeyError("k"))
    return type(slow.result()), type(bad.result())


def with_a_handle(pool):
    table = pool.put(list(range(100_000)))
    return list(pool.map(lambda at: table[at], [3, 99_999])), pool.submit(len, table).result()


def surroundings():
    return os.getcwd(), os.environ.get("SHADE"), LEVEL


def meddle(folder):
    os.chdir(folder)
    os.environ["SHADE"] = "the child's"
    random.seed(0)


def around_a_meddler(pool, folder):
    random.seed(7)
    before = surroundings()
    pool.submit(meddle, folder).result()
    return before == surroundings(), random.random()


def set_up_for_a_child(pool, folder):
    global LEVEL
    os.chdir(folder)
    os.environ["SHADE"], LEVEL = "the parent's", "assigned"
    return pool.submit(surroundings).result()


def draws(pool):
    random.seed(1)
    return [pool.submit(lambda: random.random()).result() for _ in range(3)] + [random.random()]


def leave_behind(pool, board):
    pool.submit(hold_and_tell_pid, board)
    wait_until_exists(board.folder / "started")
    return "left"


def hold_and_tell_pid(board):
    return board.step(os.getpid(), hold=True)


def race(pool, board):
    slow = pool.submit(hold_and_tell_pid, board)
    wait_until_exists(board.folder / "started")
    return pool.abort(slow), slow.cancelled(), pool.submit(abs, -1).result()


def die_once(pool, board):
    """Its children and its draw outlive its worker."""
    drawn = pool.once(os.urandom, 4).hex()
    board.step(drawn)
    names = [pool.submit(board.step, name) for name in ("a", "b", "a")]
    order = "".join(each.result() for each in pool.as_completed(names))
    board.step(order)
    if board.started().count(drawn) == 1:
        raise OSError("only the first time")
    return drawn, order


def draw_and_die_once(pool, board):
    seeded, unseeded, began = random.Random(1), random.Random(), time.time()
    drawn = [pool.once(each.random) for each in (seeded, seeded, unseeded, unseeded)]
    drawn += [seeded.random(), unseeded.random(), pool.once(lambda: time.time() - began)]
    pool.once(lambda: next(pool.as_completed([pool.submit(abs, -1)])).result())
    drawn += [each.result() for each in pool.as_completed([pool.submit(abs, x) for x in (2, 3)])]
    board.step(",".join(map(str, drawn)))
    if len(board.started()) == 1:
        raise OSError("only the first time")


def wait_in_the_callback_of_a_failed_stage(pool, board):
    answer = concurrent.futures.Future()
    failed = pool.submit(abs, pool.submit(abs, pool.submit(board.step, "held", True)))
    failed.add_done_callback(
        lambda _: answer.set_result(pool.submit(abs, pool.submit(abs, -1)).result())
    )
    board.release()
    return answer.result()


def in_steps(pool, board):
    done = swimpool.restore([])
    while len(done) < 3:
        done.append(pool.submit(board.step, f"child-{len(done)}").result())
        if len(done) == 2 and "failed" not in board.started():
            raise OSError(board.step("failed"))
        swimpool.checkpoint(done, now=True)
    return done


def hog(pool, memory):
    return pool.options(memory=memory).submit(echo).result()


def with_a_new_pool():
    with swimpool.Pool() as inline:
        return inline.submit(os.getpid).result() == os.getpid()


def by_its_own_files(pool, board):
    path = Path(swimpool.workdir(), "draws")
    path.touch()
    while len(drawn := path.read_text().split()) < 4:
        if len(drawn) == 2 and not board.started():
            raise OSError(board.step("failed"))
        path.write_text(" ".join([*drawn, pool.submit(os.urandom, 8).result().hex()]))
    return drawn


def until_a_signal(pool, is_alarm):
    before = signal.signal(signal.SIGALRM, lambda *_: fail(TimeoutError("rung")))
    if is_alarm:
        signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        apart = pool.options(timeout=90)
        apart.submit(ring_and_sleep, None if is_alarm else os.getpid()).result()
    except TimeoutError as error:
        return str(error)
    finally:
        signal.signal(signal.SIGALRM, before)


def ring_and_sleep(pid):
    if pid:
        os.kill(pid, signal.SIGALRM)
    while not pid or os.path.exists(f"/proc/{pid}"):
        time.sleep(0.01)


def with_a_cyclic_argument():
    nodes = [[] for _ in range(15)]
    for node in nodes:
        node += nodes
    return swimpool.Pool().submit(len, nodes).result()
