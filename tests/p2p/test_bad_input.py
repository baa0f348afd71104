"""Whatever reaches a peer's port is dropped unless it is authentic, and the peer goes on."""

import contextlib
import socket
import ssl
import tracemalloc

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from swimpool.p2p.datagrams import Sealer
from swimpool.p2p.transport.hello import MAX_HELLO_BYTES
from swimpool.p2p.transport.limits import Limits
from swimpool.p2p.wire import MAX_FRAME_BYTES, Loss
from tests.p2p.network import (
    OURS,
    THEIRS,
    Note,
    frame,
    hello_frame,
    member,
    open_files,
    open_tcp,
    open_tls,
    start,
    until,
    until_dropped,
)

few = settings(max_examples=10)
STRANGER = member(1)


@contextlib.contextmanager
def memory_below(limit_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit_bytes
    finally:
        tracemalloc.stop()


async def say_and_leave(stream, tcp, data):
    with contextlib.suppress(trio.BrokenResourceError):
        await stream.send_all(data)
        await tcp.send_eof()
    await until_dropped(tcp)


async def assert_untouched_and_working(nursery, node):
    assert node.codec.decodes == 0
    await start(nursery).tell(node)
    assert (len(node.received), node.datagrams, node.losses) == (1, [], [])


def client_hello():
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        OURS.tls_context(server_side=False).wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


@few
@given(garbage=st.lists(st.binary(max_size=200), max_size=10), cut=st.integers(0, 38))
async def test_bad_datagrams_never_reach_the_codec(nursery, garbage, cut):
    node = start(nursery)
    payload = node.codec.encode(Note(1))
    good = Sealer(STRANGER.id, OURS).seal(node.me, node.codec.encode(Note(2)))[0][1]
    wrong_key = Sealer(STRANGER.id, THEIRS).seal(node.me, payload)[0][1]
    bad = [*garbage, good[:cut], good + bytes(9000), wrong_key]
    with socket.socket(type=socket.SOCK_DGRAM) as sock, memory_below(500_000):
        for datagram in [*bad, good]:
            sock.sendto(datagram, ("127.0.0.1", node.me.port))
        await until(lambda: node.datagrams)
    assert ([event.message for event in node.datagrams], node.codec.decodes) == ([Note(2)], 1)


async def test_an_authentic_but_malformed_datagram_is_dropped_and_logged(nursery):
    node = start(nursery)
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        datagram = Sealer(STRANGER.id, OURS).seal(node.me, b"\xff")[0][1]
        sock.sendto(datagram, ("127.0.0.1", node.me.port))
    await until(lambda: node.log)
    assert "malformed datagram" in node.log[0]
    assert node.datagrams == []


@few
@given(cut=st.integers(0, 300), garbage=st.binary(), repeats=st.sampled_from([1, 50_000]))
async def test_a_truncated_or_garbled_handshake_is_dropped(nursery, cut, garbage, repeats):
    node, data = start(nursery), client_hello()[:cut] + garbage * repeats
    with memory_below(1_000_000):
        async with await open_tcp(node) as tcp:
            await say_and_leave(tcp, tcp, data)
    await assert_untouched_and_working(nursery, node)


@pytest.mark.parametrize("certificate", ["another run's", "none"])
async def test_a_client_without_the_certificate_gets_no_hello(nursery, certificate):
    node = start(nursery)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if certificate != "none":
        context = THEIRS.tls_context(server_side=False)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    async with open_tls(node, context) as tls:
        with pytest.raises(trio.BrokenResourceError):
            await tls.send_all(hello_frame(STRANGER, node.me.id) + frame(b"\x81\0"))
            await tls.receive_some()
    assert "other credentials" in node.log[0]
    await assert_untouched_and_working(nursery, node)


@few
@given(garbage=st.binary(), cut=st.integers(0, 30))
async def test_a_bad_hello_is_dropped(nursery, garbage, cut):
    node = start(nursery)
    message = frame(node.codec.encode(Note(1)))
    for data in (frame(garbage) + message, hello_frame(STRANGER, node.me.id)[:cut]):
        async with open_tls(node) as tls:
            await say_and_leave(tls, tls.transport_stream, data)
    await assert_untouched_and_working(nursery, node)


@pytest.mark.parametrize(
    "data",
    [(MAX_HELLO_BYTES + 1).to_bytes(4), hello_frame(STRANGER, bytes(8)) + frame(b"\x81\0")],
    ids=["oversized", "meant for another peer"],
)
async def test_an_unacceptable_hello_is_dropped_without_waiting(nursery, data):
    node = start(nursery, limits=Limits(handshake_s=1000))
    async with open_tls(node) as tls:
        await tls.send_all(data)
        await until_dropped(tls)
    await assert_untouched_and_working(nursery, node)


@few
@given(
    bad=st.integers(MAX_FRAME_BYTES + 1, 2**32 - 1).map(lambda length: length.to_bytes(4))
    | st.binary().map(lambda garbage: frame(b"\xff" + garbage))
)
async def test_an_oversized_or_malformed_frame_breaks_only_its_stream(nursery, bad):
    node = start(nursery)
    good = frame(node.codec.encode(Note(9)))
    async with open_tls(node) as tls:
        await tls.send_all(hello_frame(STRANGER, node.me.id) + good + bad + good)
        await until_dropped(tls)
    await start(nursery).tell(node)
    assert node.numbers(STRANGER) == [9]
    assert [(lost.peer, lost.loss) for lost in node.losses] == [(STRANGER, Loss.RESET)]
    assert "malformed" in node.losses[0].detail


async def test_an_announced_length_takes_no_memory(nursery):
    node = start(nursery)
    data = hello_frame(STRANGER, node.me.id) + MAX_FRAME_BYTES.to_bytes(4) + bytes(100_000)
    with memory_below(2_000_000):
        async with open_tls(node) as tls:
            await say_and_leave(tls, tls.transport_stream, data)
        await until(lambda: node.losses)
    assert (node.losses[0].loss, node.codec.decodes) == (Loss.RESET, 0)


async def test_an_idle_stranger_is_dropped_in_time(nursery):
    node = start(nursery, limits=Limits(handshake_s=0.05))
    async with await open_tcp(node) as tcp:
        with trio.fail_after(60):
            assert await tcp.receive_some() == b""


async def test_idle_strangers_are_bounded_and_do_not_keep_a_peer_out(nursery):
    node = start(nursery, limits=Limits(handshakes=8, stall_s=0.02, handshake_s=1000))
    peer = start(nursery)
    files = open_files()
    async with contextlib.AsyncExitStack() as strangers:
        for number in range(50):
            tcp = await strangers.enter_async_context(await open_tcp(node))
            await tcp.send_all(b"\x16" * (number % 2))
        await peer.tell(node)
        assert open_files() <= files + 50 + 8 + 2
    assert peer.losses == []


async def test_a_rush_of_real_peers_gets_through_a_small_limit(nursery):
    seed = start(nursery, limits=Limits(handshakes=8))
    peers = [start(nursery) for _ in range(50)]
    for number, peer in enumerate(peers):
        peer.transport.send(seed.me, Note(number))
    await until(lambda: len(seed.received) == len(peers))
    assert sorted(seed.numbers()) == list(range(len(peers)))
    assert not any(node.losses for node in [seed, *peers])
