"""Calls that use the script's pool."""

import os
import pickle
import random
import traceback

import psutil
import pytest

import swimpool
from swimpool.stealing.settings import NESTING
from tests.farm import PATIENCE_S, wait_for
from tests.pool import parents
from tests.pool.calls import fail


def call(pool, function, *args):
    return pool.submit(function, pool, *args).result(PATIENCE_S)


def is_gone(pid):
    return not psutil.pid_exists(int(pid))


def test_recursion_gives_its_value_on_one_worker_and_on_two(pool, solo):
    assert call(pool, parents.fib, 8) == call(solo, parents.fib, 8) == 21


def test_a_waiting_parent_runs_its_children_in_its_own_process(solo):
    assert len(call(solo, parents.pids, 4, 3)) == 1


@pytest.mark.parametrize("wait", parents.WAYS_TO_WAIT)
def test_a_tree_ends_on_one_worker_however_its_parents_wait(solo, wait):
    assert call(solo, parents.leaves, wait, 2) == 4


@pytest.mark.slow
def test_a_thousand_parents_take_no_more_processes_than_workers_times_depth():
    with swimpool.Pool(2) as pool:
        seen = pool.map(parents.chain, [pool] * 1000, [2] * 1000, timeout=PATIENCE_S)
        assert len(set(seen)) <= 2 * 3


def test_runaway_recursion_ends_with_an_error_that_names_the_limit(solo):
    with pytest.raises(RecursionError, match=f"nested {NESTING.max_depth} deep.* of endless"):
        call(solo, parents.endless)


def test_a_childs_traceback_shows_each_of_its_parents(pool):
    with pytest.raises(KeyError) as caught:
        call(pool, parents.chain, 2, fail, KeyError("deep"))
    text = "".join(traceback.format_exception(caught.value))
    assert (text.count(", in chain\n"), text.count(", in fail\n")) == (3, 1)


def test_options_and_handles_work_in_a_call(pool):
    assert call(pool, parents.with_options) == (TimeoutError, KeyError)
    assert call(pool, parents.with_a_handle) == ([3, 99_999], 100_000)


def test_a_child_in_the_same_process_changes_nothing_for_its_parent(solo, tmp_path):
    assert call(solo, parents.around_a_meddler, tmp_path) == (True, random.Random(7).random())


def test_a_child_gets_what_its_parent_has_set_up(tmp_path):
    with swimpool.Pool(1) as pool:
        seen = call(pool, parents.set_up_for_a_child, tmp_path)
    assert seen == (str(tmp_path), "the parent's", "assigned")


def test_children_draw_numbers_of_their_own(solo):
    drawn = call(solo, parents.draws) + call(solo, parents.draws)
    assert drawn[3] == drawn[7] == random.Random(1).random()
    assert len(set(drawn)) == 7


def test_a_parents_end_ends_its_running_child(pool, board):
    assert call(pool, parents.leave_behind, board) == "left"
    wait_for(lambda: is_gone(*board.started()))


def test_abort_ends_a_running_call_with_its_descendants(pool, board):
    future = pool.submit(parents.chain, pool, 2, parents.hold_and_tell_pid, board)
    after = pool.submit(abs, future)
    [pid] = wait_for(board.started)
    assert pool.abort(future)
    assert future.cancelled()
    assert "needs chain, which was cancelled" in str(after.exception(PATIENCE_S))
    wait_for(lambda: is_gone(pid))
    assert call(pool, parents.fib, 3) == 2


def test_abort_leaves_a_call_that_has_ended(pool):
    future = pool.submit(abs, -1)
    assert (future.result(), pool.abort(future), future.result()) == (1, False, 1)
    with pytest.raises(TypeError, match="takes one future"):
        pool.abort([future])


def test_a_call_can_abort_its_child(pool, board):
    assert call(pool, parents.race, board) == (True, True, 1)
    wait_for(lambda: is_gone(*board.started()))


def test_a_parents_next_attempt_finds_its_children_its_draws_and_their_order(pool, board):
    drawn, order = call(pool.options(retries=1), parents.die_once, board)
    assert sorted(board.started()) == sorted([drawn, drawn, order, order, "a", "a", "b"])


def test_once_leaves_a_parents_generators_and_futures_as_its_first_attempt_had_them(pool, board):
    call(pool.options(retries=1), parents.draw_and_die_once, board)
    first, second = board.started()
    assert first == second
    assert len(set(first.split(","))) == 9


def test_the_callback_of_a_failed_stage_can_wait_for_another_stage(pool, board):
    assert call(pool, parents.wait_in_the_callback_of_a_failed_stage, board) == 1


def test_a_parent_goes_on_from_its_checkpoint_and_repeats_no_child(pool, board):
    children = ["child-0", "child-1", "child-2"]
    assert call(pool.options(retries=1), parents.in_steps, board) == children
    assert sorted(board.started()) == [*children, "failed"]


def test_a_parent_that_goes_on_from_its_files_gets_no_draw_twice(pool, board):
    assert len(set(call(pool.options(retries=1), parents.by_its_own_files, board))) == 4


def test_an_alarm_interrupts_a_parents_wait(pool):
    assert call(pool, parents.until_a_signal, True) == "rung"


def test_another_signal_that_raises_in_a_wait_costs_only_the_worker_and_says_why(pool):
    try:
        outcome = call(pool, parents.until_a_signal, False)
    except swimpool.WorkerLost as error:
        outcome = str(error)
    assert "rung" in outcome
    assert call(pool, parents.fib, 2) == 1


def test_a_wait_for_memory_that_the_parent_holds_raises(pool):
    most = psutil.virtual_memory().total * 6 // 10
    with pytest.raises(ValueError, match="wait"):
        pool.options(memory=most).submit(parents.hog, pool, most).result(PATIENCE_S)


def test_a_new_pool_in_a_call_stays_inline(pool):
    assert pool.submit(parents.with_a_new_pool).result()
    assert pool.submit(parents.with_a_cyclic_argument).result(PATIENCE_S) == 15


def test_a_pool_works_only_in_its_own_calls(pool, solo):
    with pytest.raises(RuntimeError, match="only the pool that runs it"):
        pool.submit(parents.fib, solo, 2).result()
    with pytest.raises(TypeError, match="a pool cannot be pickled"):
        pickle.dumps(pool)
    assert pool.submit(parents.chain, pool, 1).result() != os.getpid()
