import collections
import contextlib
import json
import os
import random
import secrets
import subprocess
import sys
import time
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swimpool.capture.calls import call_keys
from swimpool.capture.capturer import Capturer, key_of
from swimpool.capture.code import Code
from tests.capture import recipes

LOOKALIKES = ["0", "0.0", "-0.0", "False", "1", "1.0", "True", "1+0j", "'1'", "b'1'", "None", "''"]
LOOKALIKES += ["np.float64(1)", "np.float32(1)", "np.int64(1)", "np.bool_(1)", "'ab' * 9000"]
atoms = st.tuples(st.just("atom"), st.sampled_from(LOOKALIKES))
words = st.tuples(st.just("atom"), st.text("abc", min_size=2, max_size=4).map(repr))
arrays = st.tuples(
    st.just("array"),
    st.tuples(
        st.sampled_from(["i8", "u8", "f8", ">f8", "f4"]),
        st.sampled_from([(6,), (2, 3), (3, 2), (90, 50), (50, 90)]),
        st.integers(0, 1),
    ),
)


def sets_of(items):
    # Sorted, so that different recipes mean different sets.
    return st.lists(items, unique_by=repr, max_size=5).map(lambda found: sorted(found, key=repr))


hashables = st.recursive(
    words,
    lambda inner: (
        st.tuples(st.just("frozenset"), sets_of(inner))
        | st.tuples(st.just("tuple"), st.lists(inner, max_size=3))
        | st.tuples(st.just("box"), inner)
    ),
    max_leaves=5,
)
values = st.recursive(
    atoms | words | arrays | st.tuples(st.just("set"), sets_of(hashables)),
    lambda inner: (
        st.tuples(st.sampled_from(["list", "tuple", "dict", "pair"]), st.lists(inner, max_size=3))
        | st.tuples(st.sampled_from(["alias", "twins", "box", "closure"]), inner)
    ),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def processes():
    """Each gives the keys of a batch of recipes, under its own hash seed."""
    with contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, recipes.__file__, str(variant)],
                    env=os.environ | {"PYTHONHASHSEED": str(variant + 1)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for variant in (0, 1)
        ]

        def ask(variant, batch):
            print(json.dumps(batch), file=started[variant].stdin, flush=True)
            return json.loads(started[variant].stdout.readline())

        yield ask


@given(st.lists(values, min_size=2, max_size=8))
def test_equal_values_match_across_processes_and_different_ones_never(processes, batch):
    first = processes(0, batch)
    assert processes(1, batch[::-1])[::-1] == first
    for position in (0, 1):  # as an argument, and as a captured value
        assert len({keys[position] for keys in first}) == len(set(map(repr, batch)))


@given(st.lists(values | atoms, min_size=1, max_size=6), st.integers(1, 6), st.booleans())
def test_a_key_does_not_depend_on_how_the_call_came(batch, limit, lazily):
    capturer = Capturer(None, (), Code())
    built = [recipes.build(recipe, 0) for recipe in batch]
    blocks = capturer.function(id).stream([(v for v in built) if lazily else built], limit)
    alone = [capturer.function(id).one((value,), {}) for value in built]
    assert [key for block in blocks for key in call_keys(block.inputs)] == [
        call_keys(block.inputs)[0] for block in alone
    ]


def argument_key(capturer, *args, **kwargs):
    return call_keys(capturer.function(id).one(args, kwargs).inputs)[0]


def test_lookalikes_differ(shared):
    inner = []
    calls = [(eval(text),) for text in LOOKALIKES]
    calls += [(), (1, 2), ((1, 2),), ([1, 2],), ({1, 2},), (frozenset({1, 2}),), (bytearray(b"1"),)]
    calls += [({"a": 1, "b": 2},), ({"b": 2, "a": 1},), (collections.OrderedDict(a=1, b=2),)]
    calls += [(inner, inner), ([], []), (np.array(1.0),), (np.array([1.0]),), ({"a": 1}, 1)]
    keys = [argument_key(shared, *args) for args in calls] + [argument_key(shared, 1, a=1)]
    assert len(set(keys)) == len(keys)


def test_an_arrays_rows_have_the_keys_of_separate_arrays(shared):
    table = np.arange(12.0).reshape(4, 3)
    for values in (table, table[:, 0], table.T):
        (block,) = shared.function(id).stream([values])
        assert call_keys(block.inputs) == [argument_key(shared, row.copy()) for row in values]


def test_a_key_does_not_depend_on_which_parts_became_blobs(shared):
    large = [{"n": n} for n in range(3000)] + [recipes.Box(1)]
    small = []
    buried = (small, [[[[[[[[large]]]]]]]], small, large)
    (block,) = shared.function(id).stream([[large, buried[:3], buried]])
    fresh = [argument_key(Capturer(None, (), Code()), each) for each in (buried[:3], buried)]
    assert call_keys(block.inputs)[1:] == fresh


def test_padding_in_records_does_not_count(shared):
    dtype = np.dtype([("a", "u1"), ("b", "u8")], align=True)
    clean, dirty = (np.frombuffer(bytearray([fill]) * 32, dtype) for fill in (0, 255))
    dirty["a"] = dirty["b"] = 0
    assert argument_key(shared, clean) == argument_key(shared, dirty)


def test_graphs_and_deep_sharing_take_no_exponential_time(shared):
    class Node:
        pass

    def graph():
        nodes = [Node() for _ in range(12)]
        for n, node in enumerate(nodes):
            node.n, node.others = n, set(nodes)
        pair = ([],)
        for _ in range(60):
            pair = (pair, pair)
        return nodes, pair

    assert argument_key(shared, graph()) == argument_key(shared, graph())


def test_what_cannot_be_fingerprinted_matches_nothing(shared, worker):
    class Odd:
        def __reduce_ex__(self, protocol):
            assert protocol == 5
            return int, ()

    odd = Odd()
    assert argument_key(shared, odd) != argument_key(shared, odd)
    assert worker.run(shared.function(str).one((odd,), {})) == ["0"]


SWEEP = """
    import dataclasses
    T = 1
    UNUSED = 1
    A = B = []
    @dataclasses.dataclass
    class Config:
        marker: object = object()
        def scale(self): return 2 * FACTOR
    FACTOR = 5
    class Argument:
        def size(self): return SIZE + 7
    SIZE = 3
    def helper(x): return x in {"p", "q", "r"}
    def init(n): print(n)
    def f(x, y=4): return helper(x), T, Config().scale(), A, B
    initargs, version = (1,), None
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("T = 1", "# a comment\n\n    T = 1", True),
        ("UNUSED = 1", "def other(): return 5", True),
        ("T = 1", "T = 1.0", False),
        ("A = B = []", "A, B = [], []", False),
        ("2 * FACTOR", "3 * FACTOR", False),
        ("FACTOR = 5", "FACTOR = 6", False),
        ("x in {", "x not in {", False),
        ("y=4", "y=5", False),
        ("print(n)", "repr(n)", False),
        ("(1,), None", "(2,), None", False),
        ("(1,), None", "(1,), 'v2'", False),
        ("SIZE + 7", "SIZE + 8", False),
        ("SIZE = 3", "SIZE = 4", False),
    ],
)
def test_only_edits_that_matter_change_the_keys(script, old, new, same):
    def keys(text):
        main = script(text)
        function = Capturer(main.init, main.initargs, Code()).function(main.f, main.version)
        block = function.one((main.Argument(),), {})
        return block.function_key, block.inputs_key

    assert (keys(SWEEP) == keys(SWEEP.replace(old, new))) is same


def test_a_global_that_changes_in_place_changes_the_key(script, shared):
    main = script("""
        import numpy
        SMALL, LARGE = [0], numpy.zeros(9000)
        def f(): return SMALL, LARGE
    """)
    keys = []
    for main.SMALL[0], main.LARGE[1234] in [(0, 0), (1, 0), (0, 1), (0, 0)]:
        keys.append(shared.function(main.f).one((), {}).function_key)
    assert len(set(keys)) == 3 and keys[0] == keys[3]


def test_a_key_describes_the_global_that_was_sent(script, shared, worker):
    main = script("""
        STATE = [0]
        class A:
            def get(self): return STATE[0]
        class B:
            def get(self): return STATE[0]
    """)

    def arguments():
        yield main.A()
        main.STATE[0] = 1
        yield main.B()

    unchanged = argument_key(shared, main.B())
    (block,) = shared.function(lambda x: x.get()).stream([arguments()])
    assert (worker.run(block), call_keys(block.inputs)[1]) == ([0, 0], unchanged)


def test_keys_for_once_leave_out_the_global_generators():
    functions = [time.time, random.random, random.randint, secrets.randbits, uuid.uuid4]
    functions += [os.urandom, np.random.randint, np.random.default_rng, secrets.token_hex]
    before = [key_of(fn, (8,), {}, Code()) for fn in functions]
    random.random(), np.random.rand()
    assert [key_of(fn, (8,), {}, Code()) for fn in functions] == before
    assert len({*before, key_of(time.time, (9,), {}, Code())}) == len(functions) + 1


@pytest.mark.parametrize("dtype", ["f8", "i4,f4"])
def test_a_key_describes_the_large_argument_that_was_sent(shared, worker, dtype):
    large = np.zeros(5000, dtype)
    blocks = shared.function(lambda a: any(a.tobytes())).stream([[large, large]], 1)
    first = next(blocks)
    large[7] = 1
    second = next(blocks)
    assert (worker.run(first) == worker.run(second)) is (first.inputs_key == second.inputs_key)
    assert call_keys(first.inputs) != [argument_key(shared, large)]
