"""What travels between a script, its peer and its workers."""

import enum
import socket
import threading
import typing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swimpool.ipc.frames import MessageReader, send_messages, socket_pair
from swimpool.ipc.packing import LARGE_BYTES, Packer, joined
from swimpool.ipc.script_messages import TO_PEER, ToPeer, ToScript
from swimpool.ipc.worker_messages import NEWS, Done, News, Order
from swimpool.p2p.transport.frames import CHUNK_BYTES
from swimpool.stealing.claims import Ending
from swimpool.stealing.protocol.client import Finish

sizes = st.sampled_from([0, 1, LARGE_BYTES - 1, LARGE_BYTES, CHUNK_BYTES // 2, 3 * CHUNK_BYTES])


def values(shape):
    """Any value that the type allows, whatever the defaults of its fields."""
    args = typing.get_args(shape)
    if Ellipsis in args:
        return st.lists(values(args[0]), max_size=2).map(tuple)
    if args:
        combine = st.tuples if typing.get_origin(shape) is tuple else st.one_of
        return combine(*map(values, args))
    if hasattr(shape, "__dataclass_fields__"):
        return st.builds(shape, *map(values, typing.get_type_hints(shape).values()))
    special = {
        bytes: st.binary(max_size=4) | st.just(b"x" * LARGE_BYTES),
        str: st.text(st.characters(exclude_categories=()), max_size=4),
        float: st.floats(allow_nan=False),
    }
    return special[shape] if shape in special else st.from_type(shape)


@pytest.mark.parametrize(
    ("union", "cls"),
    [(union, cls) for union in (ToPeer, ToScript, Order, News) for cls in typing.get_args(union)],
    ids=lambda shape: getattr(shape, "__name__", ""),
)
@settings(max_examples=10)
@given(data=st.data())
def test_every_message_comes_back_as_it_was(union, cls, data):
    packer, value = Packer(union), data.draw(values(cls))
    assert repr(packer.unpack(packer.pack(value))) == repr(value)


def test_subclasses_of_numbers_become_plain():
    count = enum.IntEnum("Count", "ONE").ONE
    done = NEWS.unpack(NEWS.pack(Done(count, np.True_, b"", np.float64(0.5))))
    assert repr(done) == repr(Done(1, True, b"", 0.5))


def test_a_subclass_of_str_keeps_its_text():
    reason = enum.Enum("Reason", {"FULL": "the disk is full"}, type=str).FULL
    finish = TO_PEER.unpack(TO_PEER.pack(Finish(Ending.FAILED, reason)))
    assert repr(finish.reason) == "'the disk is full'"


def test_a_large_field_is_not_copied():
    body = bytes(LARGE_BYTES)
    assert NEWS.unpack(NEWS.pack(Done(1, False, body, 0.0))).body is body


@pytest.mark.parametrize("size", [1, LARGE_BYTES])
def test_a_field_in_pieces_arrives_joined(size):
    pieces = [b"head", memoryview(b"x" * size), b"tail"]
    near, far = socket_pair()
    with near, far:
        send_messages(near, [NEWS.pack(Done(1, False, joined(pieces), 0.0))])
        assert NEWS.unpack(MessageReader(far).next()).body == b"".join(pieces)


@settings(max_examples=30)
@given(st.lists(st.lists(sizes, max_size=3), max_size=4), st.randoms(use_true_random=True))
def test_messages_cross_a_socket_with_their_fields(shapes, rng):
    messages = [[b"head", *(rng.randbytes(1 + size) for size in shape)] for shape in shapes]
    near, far = socket_pair()

    def send():
        send_messages(near, messages)
        near.shutdown(socket.SHUT_WR)

    with near, far:
        (sender := threading.Thread(target=send)).start()
        arrived = list(iter(MessageReader(far).next, None))
        sender.join()
    assert arrived == messages
