"""A repeated `submit` skips the capture only if that would give the same bytes."""

import pytest

from swimpool.capture.capturer import Capturer
from swimpool.capture.pickling.unchanged import witness

SCRIPT = """
import math

T = 1
PAIR = (1, (2, "a"))
ROWS = [1]

def helper(x, shift=0, *, scale=1):
    return scale * (x + T + PAIR[1][0]) + shift + getattr(helper, "extra", 0)

def make():
    count = 0
    def f(x):
        return helper(x) + count + math.floor(0.5) + (LATER if x > 1 else 0)
    def bump():
        nonlocal count
        count += 1
    return f, bump

f, bump = make()

def g(x):
    return sum(ROWS)
"""


@pytest.mark.parametrize(
    "change",
    [
        "T = 2",
        "T = 1.0",
        "PAIR = (1, (3, 'a'))",
        "bump()",
        "helper.__defaults__ = (5,)",
        "helper.__kwdefaults__['scale'] = 2",
        "helper.extra = 7",
        "helper.__code__ = (lambda x, shift=0, *, scale=1: -x).__code__",
        "def helper(x): return 99",
        "import types; math = types.SimpleNamespace(floor=abs)",
    ],
)
def test_every_change_is_seen_by_the_next_submit(script, worker, change):
    main, capturer = script(SCRIPT), Capturer(None, (), None)
    assert witness(main.f)
    seen = []
    for step in ("pass", "pass", change):
        exec(step, vars(main))
        seen += map(repr, worker.run(capturer.call(main.f, (1,), {}, None)[1]))
        assert seen[-1] == repr(main.f(1))
    assert seen[1] != seen[2]


def test_a_global_that_appears_later_is_captured(script, worker):
    main, capturer = script(SCRIPT), Capturer(None, (), None)
    capturer.call(main.f, (1,), {}, None)
    main.LATER = 10
    assert worker.run(capturer.call(main.f, (2,), {}, None)[1]) == [main.f(2)]


def test_a_function_that_reaches_anything_mutable_has_no_witness(script):
    assert witness(script(SCRIPT).g) is None
