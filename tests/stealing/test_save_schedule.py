import math

import pytest

from swimpool.stealing.save_schedule import SaveSchedule


def save_times(count, cost_s, ends_at=math.inf, step_s=0.0):
    schedule, times = SaveSchedule(0.0, ends_at), []
    for _ in range(count):
        times.append(schedule.due_at)
        schedule.on_save(schedule.due_at, cost_s, step_s, between_losses_s=3600.0)
    return times


def test_intervals_double_from_a_second_up_to_young_and_dalys():
    assert save_times(9, cost_s=0.5) == pytest.approx([1, 3, 7, 15, 31, 63, 123, 183, 243])


def test_a_save_that_costs_nothing_comes_once_a_second():
    assert save_times(3, cost_s=0.0) == [1, 2, 3]


def test_one_save_leaves_room_for_a_step_and_itself_before_the_time_limit():
    assert save_times(8, cost_s=0.5, ends_at=100.0, step_s=2.0)[-3:] == [63, 94, 154]
