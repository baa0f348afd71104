"""How an idle peer looks for calls."""

import math

import pytest

from swimpool.stealing.balancing.thief import lifelines
from tests.stealing.parts import member


@pytest.mark.parametrize("count", [1, 2, 3, 10, 64, 100])
def test_work_reaches_everyone_along_lifelines_in_log_n_steps(count):
    members = [member(number) for number in range(count)]
    lines = {me: lifelines(me.id, [m for m in members if m != me]) for me in members}
    steps = math.ceil(math.log2(count))
    assert all(len(line) <= steps for line in lines.values())
    awake = {members[count // 3]}
    for _ in range(steps):
        awake |= {me for me in members if not awake.isdisjoint(lines[me])}
    assert len(awake) == count
