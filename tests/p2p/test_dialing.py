import contextlib
import socket

import pytest
import trio
import trio.testing

from swimpool.p2p.transport.limits import Limits, cancel_after
from swimpool.p2p.transport.sockets import listen
from swimpool.p2p.wire import Loss
from tests.p2p.network import THEIRS, Note, member, start, until

QUICK = Limits(handshake_s=0.1)
NO_STAGGER = Limits(stagger_s=1000, handshake_s=1000)


def mute(address="127.0.0.1", port=0):
    """A listener that never answers."""
    return contextlib.closing(listen([address], port))


async def meet_and_stop(a, b):
    await a.tell(b)
    await b.stop()
    await until(lambda: a.losses)
    assert (a.losses[0].peer, a.losses[0].loss) == (b.me, Loss.RESET)


async def test_only_the_last_of_three_addresses_answers(nursery):
    a = start(nursery)
    b = start(nursery, ["127.0.0.4"], ["127.0.0.2", "127.0.0.3", "127.0.0.4"])
    with mute("127.0.0.2", b.me.port):
        await a.tell(b)
    assert a.losses == b.losses == []


async def test_a_failure_starts_the_next_address_at_once(nursery):
    a = start(nursery, limits=NO_STAGGER)
    b = start(nursery, ["127.0.0.4"], ["no address", "127.0.0.2", "127.0.0.3", "127.0.0.4"])
    start(nursery, ["127.0.0.3"], port=b.me.port, credentials=THEIRS)
    await a.tell(b)
    assert a.losses == []


async def test_the_losers_of_a_race_are_not_mistaken_for_streams(nursery):
    a = start(nursery, limits=Limits(stagger_s=0))
    b = start(nursery, ["127.0.0.2", "127.0.0.3", "127.0.0.4"])
    for _ in range(5):
        await a.tell(b)
        await b.tell(a)
    assert a.losses == b.losses == []


async def test_the_last_good_address_is_tried_first_and_its_refusal_is_enough(nursery):
    a = start(nursery, limits=NO_STAGGER)
    b = start(nursery, ["127.0.0.3"], ["127.0.0.2", "127.0.0.3"])
    await meet_and_stop(a, b)
    with mute("127.0.0.2", b.me.port):
        assert (await a.fail_to_reach(b.me)).loss is Loss.GONE


async def test_a_peer_that_only_ever_accepted_also_sees_that_the_other_is_gone(nursery):
    seed, b = start(nursery), start(nursery)
    await b.tell(seed)
    await b.stop()
    await until(lambda: seed.losses)
    assert (await seed.fail_to_reach(b.me)).loss is Loss.GONE


async def test_a_source_address_that_is_not_advertised_proves_nothing(nursery):
    seed, b = start(nursery), start(nursery, advertise=["127.0.0.9"])
    await b.tell(seed)
    await b.stop()
    await until(lambda: seed.losses)
    assert (await seed.fail_to_reach(b.me)).loss is Loss.REFUSED


@pytest.mark.parametrize("options", [{}, {"credentials": THEIRS}, {"protocol": 99}])
async def test_a_peer_is_gone_when_another_has_its_port(nursery, options):
    a, b = start(nursery), start(nursery)
    await meet_and_stop(a, b)
    successor = start(nursery, port=b.me.port, **options)
    assert (await a.fail_to_reach(b.me)).loss is Loss.GONE
    assert successor.received == successor.losses == []


async def test_a_stranger_that_does_not_speak_tls_proves_nothing(nursery):
    a, b = start(nursery), start(nursery)
    await meet_and_stop(a, b)
    with mute(port=b.me.port) as stranger:
        a.transport.send(b.me, Note(0))
        await trio.lowlevel.wait_readable(stranger.tcp[0])
        with stranger.tcp[0].accept()[0] as connection:
            connection.send(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            await until(lambda: len(a.losses) == 2)
    assert a.losses[1].loss is Loss.SILENT
    assert "not a peer" in a.losses[1].detail


async def test_a_refusal_at_every_address_lists_them(nursery):
    a, other = start(nursery), start(nursery)
    lost = await a.fail_to_reach(member(other.me.port, ["127.0.0.2", "127.0.0.1"]))
    assert lost.loss is Loss.REFUSED
    assert f"127.0.0.2:{other.me.port} (refused)" in lost.detail
    assert f"127.0.0.1:{other.me.port} (another peer" in lost.detail


async def test_one_silent_address_makes_the_peer_silent(nursery):
    a = start(nursery, limits=QUICK)
    with mute() as stranger:
        lost = await a.fail_to_reach(member(stranger.port, ["127.0.0.2", "127.0.0.1"]))
    assert lost.loss is Loss.SILENT
    assert f"127.0.0.1:{stranger.port} (no answer)" in lost.detail


async def test_a_peer_without_addresses_is_silent(nursery):
    lost = await start(nursery).fail_to_reach(member(1, []))
    assert (lost.loss, lost.detail) == (Loss.SILENT, "it advertises no address")


async def test_a_stream_from_the_other_side_rescues_a_dial_that_hangs(nursery):
    a, b = start(nursery), start(nursery, advertise=["127.0.0.2"])
    with mute("127.0.0.2", b.me.port):
        a.transport.send(b.me, Note(3))
        await b.tell(a)
        await until(lambda: b.received)
    assert (b.numbers(), a.losses) == ([3], [])


async def test_wrong_credentials_are_explained_on_both_sides_but_logged_once(nursery):
    a, b = start(nursery, credentials=THEIRS), start(nursery)
    for _ in range(3):
        lost = await a.fail_to_reach(b.me)
        assert lost.loss is Loss.REJECTED
        assert "other credentials" in lost.detail
    await start(nursery).tell(b)
    assert len(b.log) == b.codec.decodes == 1
    assert "other credentials" in b.log[0]


@pytest.mark.parametrize(
    ("setting", "ours", "theirs"), [("python", "3.11", "3.13"), ("protocol", 1, 99)]
)
async def test_another_version_is_refused_with_both_named(nursery, setting, ours, theirs):
    a, b = start(nursery, **{setting: ours}), start(nursery, **{setting: theirs})
    lost = await a.fail_to_reach(b.me)
    await until(lambda: b.log)
    assert lost.loss is Loss.REJECTED
    for words in (lost.detail, b.log[0]):
        assert f"{setting} {ours}" in words.lower()
        assert f"{setting} {theirs}" in words.lower()
    assert b.received == []


async def test_a_suspension_does_not_use_up_a_timeout(mock_clock, nursery):
    scope = trio.CancelScope()
    nursery.start_soon(cancel_after, 10, scope)
    await trio.testing.wait_all_tasks_blocked()
    mock_clock.jump(3600)
    mock_clock.autojump_threshold = 0
    with scope:
        await trio.sleep_forever()
    assert trio.current_time() == 3609


def test_listen_takes_one_port_for_everything_and_children_get_none_of_it():
    with contextlib.closing(listen(["127.0.0.1", "127.0.0.2", "127.0.0.1"])) as sockets:
        every = sockets.tcp + sockets.udp
        assert [sock.getsockname()[1] for sock in every] == [sockets.port] * 4
        assert not any(sock.get_inheritable() for sock in every)


def test_a_fixed_port_that_is_taken_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(OSError, match="own port"):
        listen(("127.0.0.1",), other.getsockname()[1])


def test_listen_says_what_it_could_not_bind():
    with pytest.raises(OSError, match=r"cannot listen on nowhere.*not an IP.*SWIMPOOL_BIND"):
        listen(["127.0.0.1", "nowhere"])
    with mute() as taken, pytest.raises(OSError, match=f"127.0.0.1:{taken.port}: Address already"):
        listen(["127.0.0.1"], taken.port)


def test_listen_takes_another_port_after_a_clash(monkeypatch):
    clashes = []

    class Unlucky(socket.socket):
        def bind(self, where):
            if self.type == socket.SOCK_DGRAM and not clashes:
                clashes.append(where[1])
                blocker.bind(where)
            super().bind(where)

    with socket.socket(type=socket.SOCK_DGRAM) as blocker:
        monkeypatch.setattr(socket, "socket", Unlucky)
        with mute() as sockets:
            assert sockets.port != clashes[0]
