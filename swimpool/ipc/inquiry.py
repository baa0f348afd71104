"""Asks the peers of a run that has no directory how it stands, or to stop."""

import os
import socket

import trio

from swimpool import process
from swimpool.discovery.addresses import choose_binding
from swimpool.discovery.meeting import listed_peers, network_name
from swimpool.discovery.network import PeerFinder
from swimpool.ipc.peer_messages import CODEC, Inquire, Referral
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.transport.sockets import listen
from swimpool.p2p.transport.transport import Transport
from swimpool.p2p.wire import PEER_ID_BYTES, Member, Received, ReceivedDatagram, StreamLost
from swimpool.settings import network_secret
from swimpool.stealing.protocol.summary import Summary

SILENCE_S = 4.0  # after which nobody is taken to be there
TAKEOVER_S = 30.0  # the longest wait for a seed while other peers answer
ASK_AGAIN_S = 1.0


def inquire(run: str, stop: bool = False) -> Summary | None:
    """None means that no seed answered."""
    name = network_name(run)
    assert name is not None
    credentials = Credentials.from_passphrase(network_secret(), name)
    listed = listed_peers()
    binding = choose_binding(os.environ.get("SWIMPOOL_BIND") or None)
    sockets = listen(binding.listen)  # not the fixed port, which a peer on this host may have
    me = Member(
        os.urandom(PEER_ID_BYTES), socket.gethostname(), "", binding.advertise, sockets.port
    )

    async def ask() -> Summary | None:
        found: list[Summary] = []
        token, give_up_at = trio.lowlevel.current_trio_token(), trio.current_time() + TAKEOVER_S
        waiting = trio.move_on_after(SILENCE_S)

        def ask_all(members: tuple[Member, ...]) -> None:
            for member in members:
                transport.send(member, Inquire(stop))

        def on_event(event: Received | ReceivedDatagram | StreamLost) -> None:
            match event:
                case Received(message=Referral(seed)):
                    waiting.deadline = min(give_up_at, trio.current_time() + SILENCE_S)
                    if seed:
                        transport.send(seed, Inquire(stop))
                case Received(message=Summary() as summary):
                    found.append(summary)
                    waiting.cancel()
                case StreamLost():
                    finder.on_lost(event)

        transport = Transport(me, sockets, credentials, CODEC, on_event, process.say)
        finder = PeerFinder(
            name, listed, me, transport, process.say, lambda m: token.run_sync_soon(ask_all, m)
        )
        with waiting:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(transport.run)
                while True:
                    finder.search(nursery)
                    await trio.sleep(ASK_AGAIN_S)
        await finder.close()
        if not found and (who := finder.refusal):
            raise OSError(f"refused by {who}. Use the SWIMPOOL_SECRET and the Python of the run.")
        return found[0] if found else None

    return trio.run(ask)
