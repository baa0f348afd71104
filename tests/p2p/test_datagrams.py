import dataclasses
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swimpool.p2p import datagrams
from swimpool.p2p.datagrams import MAX_PAYLOAD_BYTES, MAX_UNECHOED, Sealer
from swimpool.p2p.wire import MAX_DATAGRAM_BYTES, ReceivedDatagram
from tests.p2p.network import OURS, THEIRS, Note, member, start, until

A = member(1)
B = member(1, ["10.0.0.1", "10.0.0.2", "10.0.0.3"])


def sealers():
    return Sealer(A.id, OURS), Sealer(B.id, OURS)


def ping(a, b, working):
    """A round trip when only one of B's addresses works. Returns those that were tried."""
    copies = dict(a.seal(B, b"ping"))
    if working in copies:
        assert b.open(copies[working])
        assert a.open(b.seal(A, b"ack")[0][1])
    return tuple(copies)


@given(st.binary(max_size=MAX_PAYLOAD_BYTES))
def test_the_first_copy_opens_and_the_others_are_dropped(payload):
    a, b = sealers()
    assert [b.open(copy) for _, copy in a.seal(B, payload)] == [(A.id, payload), None, None]


def test_the_largest_payload_fills_a_datagram_and_a_larger_one_is_a_mistake():
    a, _ = sealers()
    datagram = a.seal(B, b"x" * MAX_PAYLOAD_BYTES)[0][1]
    assert len(datagram) == MAX_DATAGRAM_BYTES
    assert b"xxxxxxxx" not in datagram
    with pytest.raises(ValueError, match="a datagram holds"):
        a.seal(B, bytes(MAX_PAYLOAD_BYTES + 1))


def test_no_change_to_a_datagram_goes_unnoticed():
    a, b = sealers()
    good = a.seal(B, b"payload")[0][1]
    for i in range(len(good)):
        assert b.open(good[:i]) is None
        assert b.open(good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :]) is None
    assert b.open(good + b"\0") is None
    assert b.open(good) == (A.id, b"payload")


@pytest.mark.parametrize(
    "reader", [Sealer(B.id, THEIRS), Sealer(A.id, OURS), Sealer(B.id, OURS, protocol=99)]
)
def test_only_the_recipient_with_the_same_secret_and_version_can_open(reader):
    assert reader.open(Sealer(A.id, OURS).seal(B, b"payload")[0][1]) is None


def test_the_address_that_works_is_found_kept_and_replaced():
    a, b = sealers()
    first, _, last = B.addresses
    assert [ping(a, b, last) for _ in range(9)] == [B.addresses] + [(last,)] * 8
    tried = [ping(a, b, first) for _ in range(MAX_UNECHOED + 2)]
    assert tried == [(last,)] * MAX_UNECHOED + [B.addresses, (first,)]


def test_hearing_from_a_peer_does_not_prove_that_it_hears_us():
    a, b = sealers()
    ping(a, b, B.addresses[0])
    for _ in range(MAX_UNECHOED):
        assert len(a.seal(B, b"lost")) == 1
        assert a.open(b.seal(A, b"ping")[0][1])
    assert len(a.seal(B, b"lost")) == len(B.addresses)


def test_garbage_takes_no_memory_and_only_real_senders_evict_others(monkeypatch):
    monkeypatch.setattr(datagrams, "MAX_CONTACTS", 4)
    a, b = sealers()
    ping(a, b, B.addresses[0])
    tracemalloc.start()
    try:
        assert not any(a.open(number.to_bytes(8) * 8) for number in range(2000))
        assert tracemalloc.get_traced_memory()[1] < 50_000
    finally:
        tracemalloc.stop()
    assert len(a.seal(B, b"")) == 1
    for number in range(4):
        assert a.open(Sealer(number.to_bytes(8), OURS).seal(A, b"")[0][1])
    assert len(a.seal(B, b"")) == len(B.addresses)


async def test_a_datagram_arrives_once_whichever_addresses_work(nursery):
    a = start(nursery, ["127.0.0.1", "127.0.0.4"])
    b = start(nursery, ["127.0.0.2", "127.0.0.3"])
    to = dataclasses.replace(b.me, addresses=("no address", "::1", "127.0.0.9", *b.me.addresses))
    for number in range(3):
        a.transport.send_datagram(to, Note(number))
        await until(lambda count=number: len(b.datagrams) > count)
    assert b.datagrams == [ReceivedDatagram(a.me.id, Note(number)) for number in range(3)]
