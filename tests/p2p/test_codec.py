import contextlib
import enum
from dataclasses import dataclass

import cbor2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from swimpool.p2p.codec import LARGE_BYTES, Codec
from swimpool.p2p.wire import Malformed


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


@dataclass(frozen=True)
class Empty:
    pass


@dataclass(frozen=True)
class Single:
    text: str


@dataclass(frozen=True)
class Everything:
    flag: bool
    count: int
    ratio: float
    data: bytes
    colour: Colour
    maybe: Single | None
    either: Empty | Single | None
    pairs: tuple[tuple[int, Single], ...]
    later: int | None = 5


CODEC = Codec(Empty | Single | Everything)

singles = st.builds(Single, st.text(st.characters(exclude_categories=())))
messages = (
    st.just(Empty())
    | singles
    | st.builds(
        Everything,
        ratio=st.floats(allow_nan=False),
        maybe=st.none() | singles,
        pairs=st.lists(st.tuples(st.integers(), singles)).map(tuple),
        later=st.none() | st.integers(),
    )
)
plain_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.text(), inner)
        | st.builds(cbor2.CBORTag, st.sampled_from([*range(40), 100, 258, 260, 261, 273]), inner)
    ),
    max_leaves=6,
)
FIELDS = [True, 1, 2, b"", 1, None, None, []]


def decodes_soundly_or_not_at_all(data):
    with contextlib.suppress(Malformed):
        message = CODEC.decode(data)
        assert type(message) in (Empty, Single, Everything)
        assert repr(CODEC.decode(CODEC.encode(message))) == repr(message)


@given(messages)
@example(Single("caf\udce9.csv, café"))
def test_a_message_comes_back_as_it_was(message):
    assert repr(CODEC.decode(CODEC.encode(message))) == repr(message)


@given(st.binary())
def test_garbage_raises_nothing_but_malformed(data):
    decodes_soundly_or_not_at_all(data)


@given(st.integers(0, len(FIELDS) - 1), plain_values)
def test_any_value_in_any_field_raises_nothing_but_malformed(index, value):
    fields = [*FIELDS[:index], value, *FIELDS[index + 1 :]]
    decodes_soundly_or_not_at_all(cbor2.dumps(["Everything", *fields]))


@given(messages, st.integers(0))
def test_a_truncated_message_is_malformed(message, cut):
    data = CODEC.encode(message)
    with pytest.raises(Malformed):
        CODEC.decode(data[: cut % len(data)])


def test_a_missing_last_field_takes_its_default():
    message = CODEC.decode(cbor2.dumps(["Everything", *FIELDS]))
    assert message == Everything(True, 1, 2.0, b"", Colour.RED, None, None, (), 5)


@pytest.mark.parametrize(
    "plain",
    [
        [],
        ["Unknown"],
        ["Single"],
        ["Single", b"bytes"],
        ["Single", "one", "too many"],
        ["Everything", 1, *FIELDS[1:]],
        ["Everything", *FIELDS[:4], 3, *FIELDS[5:]],
        ["Everything", *FIELDS[:7], [[1]]],
    ],
)
def test_the_wrong_shape_is_malformed(plain):
    with pytest.raises(Malformed):
        CODEC.decode(cbor2.dumps(plain))


@pytest.mark.parametrize(
    "data", [b"\x81" * 100_000, b"\x5b\x7f" + b"\xff" * 7, b"\x9b\x7f" + b"\xff" * 7], ids=len
)
def test_deep_nesting_and_huge_announced_lengths_are_malformed(data):
    with pytest.raises(Malformed):
        CODEC.decode(data)


@given(singles, st.integers(0, 300))
def test_a_large_field_is_plain_cbor_and_is_not_copied(single, pairs):
    data = bytes(LARGE_BYTES)
    message = Everything(True, 1, 0.5, data, Colour.RED, single, None, ((1, single),) * pairs)
    pieces = CODEC.pieces(message)
    assert len(pieces) == 3
    assert pieces[1] is data
    assert CODEC.decode(b"".join(pieces)) == message
