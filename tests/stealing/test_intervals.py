from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from swimpool.stealing.intervals import IntervalMap, IntervalSet
from tests.stealing.parts import indices

spans = st.tuples(st.integers(0, 30), st.integers(1, 12)).map(lambda s: (s[0], s[0] + s[1]))


@given(st.lists(st.tuples(st.booleans(), spans), max_size=12), spans)
def test_an_interval_set_acts_as_a_set(changes, asked):
    real, model = IntervalSet(), set()
    for add, span in changes:
        (real.add if add else real.remove)(*span)
        (model.update if add else model.difference_update)(range(*span))
    assert indices(real) == sorted(model) == [index for index in range(45) if index in real]
    assert (len(real), bool(real)) == (len(model), bool(model))
    assert all(one[1] < other[0] for one, other in pairwise(real))
    assert indices(real.within(*asked)) == [i for i in range(*asked) if i in model]
    assert indices(real.gaps(*asked)) == [i for i in range(*asked) if i not in model]


@given(st.lists(st.tuples(st.none() | st.integers(0, 3), spans), max_size=12), spans)
def test_an_interval_map_acts_as_a_dict(changes, asked):
    real, model = IntervalMap(), {}
    for value, span in changes:
        if value is None:
            real.remove(*span)
        else:
            real.set(*span, value)
        model.update(dict.fromkeys(range(*span), value))
    found = [(i, value) for a, b, value in real.within(*asked) for i in range(a, b)]
    assert found == [(i, model[i]) for i in range(*asked) if model.get(i) is not None]
    assert indices(real.gaps(*asked)) == [i for i in range(*asked) if model.get(i) is None]
