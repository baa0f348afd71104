import os
import random
import subprocess
import sys

import pytest
import trio

from swimpool.p2p.transport.limits import Limits
from swimpool.p2p.wire import Loss, Received
from tests.p2p.network import (
    Node,
    Note,
    frame,
    hello_frame,
    member,
    open_files,
    open_tls,
    start,
    until,
)


async def test_messages_sent_before_run_arrive_in_order(nursery):
    a, b = Node(), start(nursery)
    for number in range(2000):
        a.transport.send(b.me, Note(number))
    nursery.start_soon(a.run)
    await until(lambda: len(b.received) == 2000)
    assert b.received == [Received(a.me, Note(number)) for number in range(2000)]


async def test_a_reply_from_deliver_uses_the_stream_that_the_request_came_on(nursery):
    unreachable, b = start(nursery, advertise=["127.0.0.9"]), start(nursery)
    b.react = lambda event: b.transport.send(event.sender, Note(7))
    await unreachable.tell(b)
    await until(lambda: unreachable.received)
    assert unreachable.received == [Received(b.me, Note(7))]


async def test_a_peer_can_send_to_itself(nursery):
    a = start(nursery)
    await a.tell(a)
    await a.tell(a)
    assert (a.numbers(a.me), a.losses) == ([0, 1], [])


async def test_large_and_small_messages_keep_their_order_and_let_datagrams_pass(nursery):
    a, b = start(nursery), start(nursery)
    await a.tell(b)
    sizes = [24 << 20, 0, 16383, 16384, (256 << 10) - 9, 256 << 10, 1, 1 << 20]
    notes = [Note(size, os.urandom(size)) for size in sizes]
    order = []
    b.react = lambda event: order.append(event.message.number)
    for note in notes:
        a.transport.send(b.me, note)
    await trio.lowlevel.checkpoint()
    await trio.lowlevel.checkpoint()
    a.transport.send_datagram(b.me, Note(-1))
    await until(lambda: len(order) > len(notes))
    assert order == [-1, *sizes]
    assert [event.message for event in b.received[1:]] == notes


@pytest.mark.parametrize("head_start", range(0, 24, 3))
async def test_peers_that_dial_each_other_at_once_lose_nothing(nursery, head_start):
    a, b = start(nursery), start(nursery)
    for number in range(100 + head_start):
        if number < 100:
            a.transport.send(b.me, Note(number))
        if number >= head_start:
            b.transport.send(a.me, Note(number - head_start))
        await trio.lowlevel.checkpoint()
    await until(lambda: len(a.received) == len(b.received) == 100)
    assert a.numbers() == b.numbers() == list(range(100))
    assert a.losses == b.losses == []


@pytest.mark.parametrize("limits", [Limits(outbound_streams=1), Limits(streams=1)])
@pytest.mark.slow
async def test_streams_that_are_closed_all_the_time_lose_and_reorder_nothing(nursery, limits):
    nodes = [start(nursery, limits=limits) for _ in range(4)]
    files = open_files()
    rng = random.Random(1)
    sent = {(a, b): 0 for a in nodes for b in nodes if a is not b}
    for _ in range(300):
        a, b = rng.sample(nodes, 2)
        a.transport.send(b.me, Note(sent[a, b], bytes(rng.choice([0, 0, 0, 300_000]))))
        sent[a, b] += 1
        await trio.lowlevel.checkpoint()
    await until(lambda: sum(len(node.received) for node in nodes) == 300)
    for (a, b), count in sent.items():
        assert b.numbers(a.me) == list(range(count))
    await until(lambda: open_files() <= files + 2 * len(nodes))
    assert [node.losses for node in nodes] == [[]] * 4


async def test_the_least_recently_used_stream_is_the_one_that_is_closed(nursery):
    a = start(nursery, limits=Limits(outbound_streams=2))
    busy, idle, new = (start(nursery) for _ in range(3))
    for other in (busy, idle, busy):
        await a.tell(other)
    files = open_files()
    await a.tell(new)
    await until(lambda: open_files() == files)
    await idle.stop()
    await busy.stop()
    await until(lambda: a.losses)
    assert [lost.peer for lost in a.losses] == [busy.me]


async def test_a_reader_that_never_reads_overflows_the_queue(nursery):
    a, deaf = start(nursery, limits=Limits(queued_bytes=1 << 20)), member(1)
    async with open_tls(a) as tls:
        await tls.send_all(hello_frame(deaf, a.me.id) + frame(a.codec.encode(Note(0))))
        await until(lambda: a.received)
        while not a.losses:
            a.transport.send(deaf, Note(0, bytes(200_000)))
            await trio.lowlevel.checkpoint()
    assert a.losses[0].loss is Loss.RESET
    assert "1048576 bytes" in a.losses[0].detail


async def test_an_overflow_while_dialing_is_not_reported_from_inside_send(nursery):
    a, b = start(nursery, limits=Limits(queued_bytes=1000)), start(nursery)
    a.transport.send(b.me, Note(5, bytes(2000)))
    assert a.losses == []
    await a.tell(b)
    assert ([lost.loss for lost in a.losses], b.numbers()) == ([Loss.RESET], [0])


async def test_a_new_stream_replaces_one_that_its_dialer_has_lost(nursery):
    a, other = start(nursery), member(1)
    opening = hello_frame(other, a.me.id) + frame(a.codec.encode(Note(0)))
    async with open_tls(a) as old, open_tls(a) as new:
        await old.send_all(opening)
        await until(lambda: a.received)
        await new.send_all(opening)
        await until(lambda: a.losses)
        a.transport.send(other, Note(1, b"on the new one"))
        while b"on the new one" not in await new.receive_some():
            pass
    assert a.losses[0].loss is Loss.RESET


LAST_WORDS = """
import os, sys, trio
from swimpool.p2p.wire import Member
from tests.p2p.network import Note, start

async def main():
    async with trio.open_nursery() as nursery:
        node = start(nursery)
        to = Member(bytes.fromhex(sys.argv[1]), "", "", ("127.0.0.1",), int(sys.argv[2]))
        for number in range(100):
            node.transport.send(to, Note(number, bytes(100_000)))
        await node.transport.flush()
        os._exit(0)

trio.run(main)
"""


async def test_an_exit_right_after_flush_loses_nothing_despite_unread_input(nursery):
    b = start(nursery)
    b.react = lambda e: isinstance(e, Received) and b.transport.send(e.sender, e.message)
    command = [sys.executable, "-c", LAST_WORDS, b.me.id.hex(), str(b.me.port)]
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    await trio.run_process(command, cwd=root, stdin=subprocess.DEVNULL)
    await until(lambda: b.losses)
    assert b.numbers() == list(range(100))


async def test_flush_returns_when_the_messages_are_lost(nursery):
    a, b = start(nursery), start(nursery)
    await b.stop()
    a.transport.send(b.me, Note(0))
    await a.transport.flush()
    await until(lambda: a.losses)
    assert a.losses[0].loss is Loss.REFUSED


@pytest.mark.parametrize("turns", range(0, 30, 2))
async def test_cancelling_at_any_point_closes_every_socket(nursery, turns):
    files = open_files()
    a, b = start(nursery), start(nursery)
    a.transport.send(b.me, Note(0))
    for _ in range(turns):
        await trio.lowlevel.checkpoint()
    await a.stop()
    await b.stop()
    a.transport.send(b.me, Note(1))
    a.transport.send_datagram(b.me, Note(1))
    await a.transport.flush()
    assert open_files() == files
