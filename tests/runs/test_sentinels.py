"""Plain `object()`s, whose identity is all that they have."""

import sys

import pytest

import swimpool

SCRIPT = """
    import functools, helper
    from functools import _NOT_FOUND
    from helper import MISSING
    UNSET, OTHER = object(), object()

    def init():
        global KEPT
        KEPT = UNSET

    def which(x):
        known = UNSET, OTHER, MISSING, _NOT_FOUND, KEPT, helper.MISSING, functools._NOT_FOUND
        return [at for at, each in enumerate(known) if x is each]

    def same(x): return x
    def made(): return UNSET, helper.MISSING

    with swimpool.Pool(1, initializer=init) as pool:
        sentinels = UNSET, OTHER, MISSING, _NOT_FOUND
        print(*pool.map(which, (*sentinels, object())))
        print(tuple(pool.map(same, sentinels)) == sentinels)
        print(pool.submit(made).result() == (UNSET, MISSING))
        tokens, futures = [], []
        for _ in range(3):
            tokens.append(token := object())
            futures.append(pool.submit(same, token))
        print([future.result() for future in futures] == tokens)
"""


@pytest.mark.parametrize("shared", [False, True])
def test_a_sentinel_of_the_script_a_module_or_a_library_stays_one_object(farm, shared):
    farm.write("MISSING = object()", "helper.py", prelude="")
    run = farm.run if shared else None
    element = farm.spawn(sys.executable, farm.write(SCRIPT), SWIMPOOL_RUN=run)
    assert element.wait() == 0
    assert element.out == "[0, 4] [1] [2, 5] [3, 6] []\nTrue\nTrue\nTrue\n"
    if shared:
        shown = [repr(call.result) for call in swimpool.results(run) if call.function == "same"]
        assert shown[:3] == ["UNSET", "OTHER", "MISSING"]


def test_a_result_is_reused_only_for_the_same_sentinel(farm):
    script = """
        A, B = object(), object()
        def f(x): return x is A, x is B
        with swimpool.Pool(1) as pool:
            print(pool.submit(f, {}).result())
    """
    for name, answer in (("A", "(True, False)\n"), ("B", "(False, True)\n")):
        element = farm.spawn(sys.executable, farm.write(script.format(name)), SWIMPOOL_RUN=farm.run)
        assert (element.wait(), element.out) == (0, answer)
