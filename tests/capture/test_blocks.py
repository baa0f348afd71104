import functools
import itertools
import marshal

import numpy as np
import pytest

from swimpool.capture import limits
from swimpool.capture.calls import call_keys
from swimpool.capture.describing import describe_call
from swimpool.capture.limits import BLOCK_CALLS


def echo(*args):
    return args


def extra_blobs(*blocks):
    return {name for block in blocks for name in block.blobs if name != block.function}


INPUTS = {
    "range": lambda: [range(10_000)],
    "uneven columns": lambda: [range(5), "abcdefg", (None, 1.5, b"x", (1, ("y",)), True, 2j)],
    "wide rows": lambda: [[f"{n:200}" for n in range(1000)]],
    "generator": lambda: [(n if n % 100 else [n] for n in range(1000)), itertools.count()],
    "mutable": lambda: [[{"n": n, "pad": "x" * 500} for n in range(500)]],
    "medium": lambda: [[[bytes([n]) * 9000, b"y" * 9000] for n in range(5)]],
    "huge integer": lambda: [[1, 1 << 800_000, 2]],
    "array": lambda: [np.arange(100, dtype="f4"), list(np.arange(100))],
    "nothing": lambda: [[], range(3)],
    "no iterables": list,
}


@pytest.mark.parametrize("kind", INPUTS)
def test_blocks_cover_the_calls_in_order(capturer, worker, kind):
    blocks = list(capturer.function(echo).stream(INPUTS[kind]()))
    expected = list(zip(*INPUTS[kind](), strict=False))
    results = worker.run(*blocks)
    assert results == expected
    assert [[*map(type, row)] for row in results] == [[*map(type, row)] for row in expected]
    assert all(0 < b.count <= BLOCK_CALLS and len(b.inputs) < 66_000 for b in blocks)


def test_one_plain_argument_goes_straight_to_the_function(capturer, worker):
    (block,) = capturer.function(abs).stream([range(10)])
    worker.load(block)
    assert worker.loader.load(block.function, block.inputs, 2, 5) == (abs, [2, 3, 4])


@pytest.mark.parametrize("make", [int, lambda n: [n]])
def test_input_is_not_read_beyond_the_limit(capturer, make):
    read = []
    numbers = (read.append(n) or make(n) for n in itertools.count())
    limits = iter([3, 1, 5])
    blocks = capturer.function(echo).stream([numbers], lambda: next(limits))
    assert [(next(blocks).count, len(read)) for _ in range(3)] == [(3, 3), (1, 4), (5, 9)]


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("make", [np.zeros, lambda size: [0.0] * size])
def test_a_generator_may_change_what_it_yielded(capturer, worker, make, size):
    def states():
        state = make(size)
        for n in range(5):
            state[size // 3] = n
            yield state

    assert worker.run(*capturer.function(max).stream([states()])) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("shared_value", [[0], [0] * 20_000, np.zeros(5000), np.zeros(2)])
def test_each_call_gets_its_own_copy_and_keeps_its_aliases(capturer, worker, shared_value):
    def bump(a, b, twin):
        a[0] += 1
        return b[0], twin[0]

    columns = [[shared_value] * 3, [shared_value] * 3, [shared_value.copy()] * 3]
    assert worker.run(*capturer.function(bump).stream(columns)) == [(1, 0)] * 3


def test_rows_of_an_array_are_writable_copies(capturer, worker):
    (block,) = capturer.function(lambda row: row.__iadd__(1).sum()).stream([np.ones((3, 2))])
    assert worker.run(block, block) == [4] * 6


def test_a_small_argument_may_be_part_of_a_large_one(capturer, worker):
    nodes = [{"n": n} for n in range(5000)]
    function = capturer.function(lambda nodes, node: node is nodes[node["n"]])
    picks = [{"n": 0}, nodes[1], nodes[2], {"n": 3}]
    results = worker.run(*function.stream([itertools.repeat(nodes), picks]))
    assert results == [False, True, True, False]


def test_a_small_global_may_be_part_of_a_large_one(script, capturer, worker):
    main = script("""
        class Node:
            def first(self): return self is START
        NODES = [Node() for _ in range(9000)]
        START = NODES[0]
        def f(n): return NODES[n].first()
    """)
    assert worker.run(*capturer.function(main.f).stream([range(2)])) == [True, False]


LARGE = {
    "array": lambda: np.arange(50_000.0),
    "columns": lambda: np.asfortranarray(np.arange(50_000).reshape(100, -1)),
    "strided": lambda: np.arange(100_000).astype("M8[s]")[::2],
    "bytes": lambda: b"x" * 400_000,
    "text": lambda: "\N{SNOWMAN}" * 100_000,
    "list": lambda: list(range(90_000)),
    "records": lambda: [{"n": str(n)} for n in range(3000)],
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_large_value_is_one_blob_wherever_it_appears(capturer, worker, kind):
    large = LARGE[kind]()
    function = capturer.function(lambda n, d, p: (n, d["data"] is p(), d["data"][-1]))
    columns = [
        range(10),
        [{"data": large, "n": n} for n in range(10)],
        [functools.partial(lambda x: x, large) for _ in range(10)],
    ]
    blocks = list(function.stream(columns))
    assert len(blocks) <= 2
    assert len(extra_blobs(*blocks)) == 1
    for n, (index, aliased, last) in enumerate(worker.run(*blocks)):
        assert (index, aliased) == (n, True) and np.array_equal(last, large[-1])

    def step(n, data):
        return capturer.function(lambda: (n, data)).one((), {})

    assert extra_blobs(step(1, large), step(2, LARGE[kind]())) == extra_blobs(*blocks)


def test_a_shared_large_object_is_not_pickled_for_each_call(script, capturer, worker):
    main = script("""
        class Record:
            pickled = 0
            def __getstate__(self):
                Record.pickled += 1
                return {"name": "x"}
        TABLE = [Record() for _ in range(3000)]
        def f(table, n): return type(table[n]) is Record and type(TABLE[n]) is Record
    """)
    counts = []
    for calls in (2, 40):
        main.Record.pickled = 0
        blocks = list(capturer.function(main.f).stream([[main.TABLE] * calls, range(calls)]))
        counts.append(main.Record.pickled)
    assert counts[1] <= counts[0]
    assert worker.run(blocks[0].subset([0])) == [True]


def test_a_block_closes_when_its_blobs_grow(capturer):
    arrays = [np.full(12_800, n) for n in range(9)]
    assert [block.count for block in capturer.function(len).stream([arrays])] == [3, 3, 3]


def test_an_oversized_value_is_refused_with_advice(capturer, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 1 << 20)
    with pytest.raises(ValueError, match="shared file"):
        capturer.function(len).one((bytes(2 << 20),), {})


@pytest.mark.parametrize("values", [[5, 6, 7], [[5], 6, {7}], np.array([5, 6, 7])])
def test_a_subset_keeps_its_calls_and_their_keys(shared, worker, values):
    (block,) = shared.function(echo).stream([values])
    (direct,) = shared.function(echo).stream([[values[2], values[0]]])
    subset = block.subset([2, 0])
    assert worker.run(subset) == [(values[2],), (values[0],)]
    assert call_keys(subset.inputs) == call_keys(block.inputs)[::-2]
    assert subset.inputs_key == direct.inputs_key != block.inputs_key


def test_calls_are_described_without_their_blobs_or_classes(script, capturer):
    main = script("""
        import dataclasses
        @dataclasses.dataclass
        class Point:
            x: int
    """)

    def described(*args, **kwargs):
        return describe_call("f", capturer.function(echo).one(args, kwargs).inputs, 0)

    assert described(3, "a") == "f(3, 'a')"
    assert described() == "f()"
    assert described(main.Point(1), key=lambda: 0) == "f(Point(x=1), key=<function>)"
    assert described(np.zeros(4096), [np.ones(1)]) == "f(<32 KiB>, [array([1.])])"
    assert len(described(*["x" * 100] * 50)) < 210
    assert describe_call("f", b"garbage", 7) == "f(...)"


def test_a_densely_linked_graph_is_described_in_linear_time(script, capturer):
    main = script("class Node: pass")
    nodes = [main.Node() for _ in range(50)]
    for node in nodes:
        node.links = nodes.copy()
    inputs = capturer.function(echo).one((nodes[0],), {}).inputs
    assert describe_call("f", inputs, 0).startswith("f(Node(links=[Node(")


def test_describing_a_call_loads_no_code_since_it_may_be_another_pythons(capturer, monkeypatch):
    inputs = capturer.function(echo).one((lambda: 0, 3), {}).inputs
    loaded = []
    with monkeypatch.context() as patch:
        patch.setattr(marshal, "loads", loaded.append)
        text = describe_call("f", inputs, 0)
    assert (text, loaded) == ("f(<function>, 3)", [])
