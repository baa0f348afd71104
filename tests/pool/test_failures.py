"""Whatever goes wrong with one call is that call's result, and the pool goes on."""

import os
import signal
import socket
import sys
import threading
import traceback
from concurrent.futures import BrokenExecutor

import pytest

import swimpool
from tests.pool.calls import fail


@pytest.fixture(autouse=True)
def the_pool_goes_on(solo):
    yield
    assert solo.submit(abs, -1).result() == 1


def report(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    "error",
    [KeyError("k"), OSError(2, "gone"), StopIteration(1), SystemExit(3), KeyboardInterrupt()],
    ids=repr,
)
def test_an_exception_keeps_its_type_and_shows_where_it_was_raised(solo, error):
    raised = solo.submit(fail, error).exception()
    assert (type(raised), raised.args) == (type(error), error.args)
    assert "in fail\n    raise error" in report(raised)
    assert "runner.py" not in report(raised)


def test_map_yields_the_results_before_an_exception(solo):
    results = solo.map(lambda x: 6 // x, [3, 2, 0, 1])
    assert (next(results), next(results)) == (2, 3)
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert list(results) == []


def test_stop_iteration_does_not_pass_for_the_end_of_a_map(solo):
    with pytest.raises(RuntimeError) as caught:
        list(solo.map(fail, [StopIteration()]))
    assert isinstance(caught.value.__cause__, StopIteration)


def test_an_exception_that_cannot_be_pickled_gives_its_text(solo):
    def raise_with_lock():
        raise ValueError("the reason", threading.Lock())

    with pytest.raises(ValueError, match="the reason"):
        solo.submit(raise_with_lock).result()


def test_a_result_that_cannot_be_pickled_fails_its_call_alone(solo):
    results = solo.map(lambda x: threading.Lock() if x == 500 else x, range(1000))
    assert [next(results) for _ in range(500)] == list(range(500))
    with pytest.raises(TypeError, match="pickle"):
        next(results)


@pytest.mark.parametrize("error", [LookupError("on loading"), SystemExit("on loading")], ids=repr)
def test_a_value_that_cannot_be_unpickled_fails_its_call(solo, error):
    class Bomb:
        def __reduce__(self):
            return fail, (error,)

    for future in (solo.submit(Bomb), solo.submit(id, Bomb())):
        assert repr(future.exception()) == repr(error)


def test_an_argument_or_a_function_that_cannot_be_pickled_is_an_error(solo):
    lock = threading.Lock()
    for fn, argument in [(id, lock), (lambda _: lock.locked(), 0)]:
        assert "pickle" in report(solo.submit(fn, argument).exception())
        with pytest.raises(Exception, match="pickle"):
            list(solo.map(fn, [argument]))


def test_a_function_that_returns_a_future_is_told_what_to_do(solo):
    error = solo.submit(lambda: solo.submit(abs, 1)).exception()
    assert "Use its result() there" in report(error)


def test_a_crash_names_the_call_the_host_the_signal_and_the_line(solo):
    def crash_at_seven(x):
        if x == 7:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.raise_signal(signal.SIGSEGV)
        return x

    futures = [solo.submit(crash_at_seven, x) for x in range(20)]
    error = futures.pop(7).exception()
    assert isinstance(error, swimpool.WorkerLost)
    for part in ("crash_at_seven(7)", socket.gethostname(), "SIGSEGV", f'File "{__file__}", line'):
        assert part in str(error)
    assert str(error).count('File "') == 1
    assert [future.result() for future in futures] == [x for x in range(20) if x != 7]


def test_a_call_that_crashes_once_is_run_again(solo, board):
    def crash_at_first():
        board.step("try")
        return len(board.started()) > 1 or os._exit(1)

    assert solo.submit(crash_at_first).result()
    assert board.started() == ["try", "try"]


def test_a_call_may_fork_a_child_that_exits(solo):
    def fork():
        import warnings

        with warnings.catch_warnings(action="ignore"):
            pid = os.fork()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) if pid else sys.exit(5)

    assert solo.submit(fork).result() == 5


def test_a_failing_initializer_fails_every_call_with_its_traceback():
    with swimpool.Pool(1, initializer=fail, initargs=[KeyError("no licence")]) as pool:
        error = pool.submit(abs, 0).exception()
        assert isinstance(error, BrokenExecutor)
        assert "no licence" in report(error)
        with pytest.raises(BrokenExecutor, match="initializer"):
            list(pool.map(abs, range(100)))
