"""`submit` and `map`: arguments, order, timeouts and what is kept."""

import gc
import itertools
import os
import weakref
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pytest

import swimpool
from tests.farm import PATIENCE_S, wait_for
from tests.pool.calls import Thing, echo


def triple(x):
    return 3 * x


def test_submit_gives_a_real_future_from_another_process(pool):
    future = pool.submit(os.getpid)
    assert isinstance(pool, Executor)
    assert isinstance(future, Future)
    assert future.result() != os.getpid()
    assert (future.done(), future.running(), future.cancel()) == (True, False, False)


def test_any_keyword_goes_to_the_function(pool):
    assert pool.submit(echo, 1, fn=2, self=3).result() == ((1,), {"fn": 2, "self": 3})
    with pytest.raises(TypeError):
        pool.submit(fn=echo)


def test_functions_of_the_test_module_lambdas_and_closures(solo):
    offset = 10
    assert solo.submit(triple, 2).result() == 6
    assert list(solo.map(lambda x: triple(x) + offset, [1, 2])) == [13, 16]


def test_arguments_are_captured_when_they_are_submitted(solo, occupy, board):
    occupy(solo)
    items = [1]
    future = solo.submit(sum, items)
    items.append(2)
    board.release()
    assert future.result() == 1


@pytest.mark.parametrize("buffersize", [None, 1, 3, 100])
@pytest.mark.parametrize("chunksize", [1, 7])
@pytest.mark.parametrize("lengths", [(0,), (1,), (40,), (9, 9), (9, 4, 6), (5, 0)])
def test_map_agrees_with_the_built_in(pool, lengths, chunksize, buffersize):
    columns = [range(length) for length in lengths]
    for iterables in (columns, [(x for x in column) for column in columns]):
        results = pool.map(echo, *iterables, chunksize=chunksize, buffersize=buffersize)
        assert list(results) == list(map(echo, *columns))


def test_map_of_no_iterable_is_empty(pool):
    assert list(pool.map(echo)) == []


def test_a_long_map_keeps_its_order(pool):
    assert list(pool.map(abs, range(0, -50_000, -1))) == list(range(50_000))


def test_map_reads_its_input_and_runs_without_being_iterated(pool, board):
    names = iter("abc")
    pool.map(board.step, names)
    assert next(names, None) is None
    wait_for(lambda: sorted(board.started()) == ["a", "b", "c"])


def test_buffersize_bounds_how_far_an_infinite_input_is_read(pool):
    numbers = itertools.count()
    results = pool.map(str, numbers, buffersize=4)
    assert list(itertools.islice(results, 10)) == [str(x) for x in range(10)]
    assert next(numbers) == 14


def test_an_input_that_raises_cancels_the_calls_before_it(solo, occupy, board, drain):
    def names():
        yield from range(5000)
        raise KeyError("no more")

    occupy(solo)
    with pytest.raises(KeyError, match="no more"):
        solo.map(board.step, names())
    assert drain(solo) == ["held"]


@pytest.mark.parametrize(
    ("keywords", "kind"),
    [
        ({"chunksize": 0}, ValueError),
        ({"buffersize": 0}, ValueError),
        ({"buffersize": 2.0}, TypeError),
        ({"timeout": "30m"}, TypeError),
    ],
)
def test_map_refuses_bad_settings_at_once(pool, keywords, kind):
    with pytest.raises(kind, match=next(iter(keywords))):
        pool.map(abs, [1], **keywords)


def test_map_refuses_what_is_not_iterable(pool):
    with pytest.raises(TypeError, match="not iterable"):
        pool.map(abs, 5)


@pytest.mark.parametrize(
    ("keywords", "kind"),
    [
        ({"max_workers": 0}, ValueError),
        ({"max_workers": -1}, ValueError),
        ({"max_workers": "2"}, TypeError),
        ({"initializer": 5}, TypeError),
    ],
)
def test_a_pool_refuses_bad_settings(keywords, kind):
    with pytest.raises(kind, match=next(iter(keywords))):
        swimpool.Pool(**keywords)


def test_a_result_can_be_awaited_again_after_a_timeout(solo, occupy, board):
    future = occupy(solo)
    for wait in (future.result, future.exception):
        with pytest.raises(TimeoutError):
            wait(0.01)
    board.release()
    assert future.result() == "held"


def test_a_function_may_return_the_same_buffer_each_time(solo):
    buffer = [0]

    def fill(x):
        buffer[0] = x
        return buffer

    assert list(solo.map(fill, range(500))) == [[x] for x in range(500)]


def test_no_reference_is_kept_to_inputs(solo, occupy):
    occupy(solo)
    things = [Thing() for _ in range(4)]
    references = [weakref.ref(thing) for thing in things]
    pending = solo.submit(id, things[0]), solo.map(id, things[1:3]), solo.map(id, iter(things[3:]))
    del things
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    assert not pending[0].done()


@pytest.mark.parametrize("buffersize", [None, 5])
def test_no_reference_is_kept_to_yielded_results(pool, buffersize):
    results = pool.map(lambda _: Thing(), range(200), buffersize=buffersize)
    assert [weakref.ref(next(results))() for _ in range(200)] == [None] * 200


def test_no_reference_is_kept_to_a_finished_future(pool):
    reference = weakref.ref(pool.submit(Thing).result())
    wait_for(lambda: reference() is None)


def test_cheap_calls_travel_in_chunks(solo):
    # A worker that got its calls one by one would have to wait for many of them.
    def switches(_):
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

    counts = list(solo.map(switches, range(20_000)))
    assert counts[-1] - counts[0] < 2000


def test_nothing_waits_behind_a_long_call_in_a_chunk(pool, board):
    def step(x):
        return board.step(x, True) if x == 3000 else x

    futures = [pool.submit(step, x) for x in range(2900, 3100)]
    held = futures.pop(100)
    assert [future.result(PATIENCE_S) for future in futures] == [
        x for x in range(2900, 3100) if x != 3000
    ]
    assert not held.done()


def test_results_before_a_long_call_arrive_while_it_runs(solo, board):
    results = solo.map(
        lambda x: board.step(x, True) if x == 3000 else x, range(6000), timeout=PATIENCE_S
    )
    assert list(itertools.islice(results, 3000)) == list(range(3000))
    board.release()
    assert list(results) == list(range(3000, 6000))


def test_many_threads_share_a_pool(pool):
    def use(n):
        futures = [pool.submit(lambda x: x + n, x) for x in range(30)]
        mapped = list(pool.map(lambda x: x * n, range(300), buffersize=50))
        return [future.result() for future in futures], mapped

    with ThreadPoolExecutor(8) as threads:
        for n, (added, mapped) in enumerate(threads.map(use, range(8))):
            assert added == [x + n for x in range(30)]
            assert mapped == [x * n for x in range(300)]


def test_a_view_makes_calls_like_its_pool(pool):
    view = pool.options(version=2)
    assert (view.submit(abs, -1).result(), list(view.map(abs, [-2]))) == (1, [2])


def test_numerical_libraries_get_one_thread_in_a_worker(pool):
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
    assert list(pool.map(os.getenv, names)) == ["1"] * 3


def test_a_pool_inside_a_call_runs_its_calls_there(solo):
    def nested():
        with swimpool.Pool() as inner:
            pids = {inner.submit(os.getpid).result(), *inner.map(lambda _: os.getpid(), range(3))}
            error = inner.submit(int, "x").exception()
        try:
            inner.map(abs, [])
        except RuntimeError as refusal:
            return pids == {os.getpid()}, type(error), str(refusal)
        return None

    refusal = "cannot schedule new futures after shutdown"
    assert solo.submit(nested).result() == (True, ValueError, refusal)
