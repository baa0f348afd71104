"""Finds the peers of a run that has no directory: by mDNS, or at the hosts in SWIMPOOL_JOIN."""

import socket
from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING

import trio

from swimpool.discovery.meeting import CONTACTS
from swimpool.p2p.transport.transport import Transport
from swimpool.p2p.wire import Loss, Member, StreamLost
from swimpool.task_thread import TaskThread

if TYPE_CHECKING:
    from swimpool.discovery.mdns import Mdns

EAGER_CONTACTS = 16  # so many peers are met as soon as mDNS names them; gossip brings the rest
IDENTIFY_S = 5.0


class PeerFinder:
    def __init__(
        self,
        name: str,
        listed: tuple[tuple[str, int], ...],
        me: Member,
        transport: Transport,
        say: Callable[[str], None],
        on_found: Callable[[tuple[Member, ...]], None],
    ) -> None:
        """It uses mDNS if `listed` is empty. `on_found` may be called from any thread."""
        self._listed = listed
        self._me = me
        self._transport = transport
        self._on_found = on_found
        self._found = 0
        self._trying: set[tuple[str, int]] = set()
        self.unanswered: dict[tuple[str, int], str] = {}  # with the error of the last try
        self.refusal = ""  # a peer that has rejected our handshake, if any
        self._thread = TaskThread(lambda error: say(f"mDNS failed: {error}"))
        self._mdns: Mdns | None = None
        if not listed:
            from swimpool.discovery import mdns

            self._mdns = mdns.Mdns(name, me, self._on_announced)

    def announce(self) -> None:
        if self._mdns:
            self._thread.add(self._mdns.enter)

    def announce_again(self) -> None:
        if self._mdns and self._thread.busy_since is None:
            self._thread.add(self._mdns.announce_again)

    def search(self, nursery: trio.Nursery) -> None:
        if self._mdns:
            self._on_found(tuple(self._mdns.contacts()))
            self.announce_again()
        untried = [place for place in self._listed if place not in self._trying]
        # Try all until one answers: few may be up, and missing them would make a second seed.
        count = min(CONTACTS, len(untried)) if self._found else len(untried)
        for place in Random().sample(untried, count):
            self._trying.add(place)
            nursery.start_soon(self._identify, place)

    def on_lost(self, lost: StreamLost) -> None:
        if lost.loss is Loss.REJECTED:
            self.refusal = f"peer {lost.peer} at {lost.detail}"
        elif self._mdns and lost.loss in (Loss.GONE, Loss.REFUSED):
            self._mdns.forget(lost.peer)

    async def close(self) -> None:
        if self._mdns:
            self._thread.add(self._mdns.leave)
            await self._thread.drain()

    def _on_announced(self, member: Member) -> None:
        self._found += 1
        if self._found <= EAGER_CONTACTS:
            self._on_found((member,))

    async def _identify(self, place: tuple[str, int]) -> None:
        host, port = place
        self.unanswered[place] = f"{host}:{port}: no answer"
        with trio.move_on_after(IDENTIFY_S):
            try:
                found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                answer = await self._transport.identify([str(f[4][0]) for f in found], port)
            except (OSError, UnicodeError) as error:
                self.unanswered[place] = f"{host}:{port}: {error}"
            else:
                if isinstance(answer, str):
                    self.refusal = f"{host}:{port} ({answer})"
                else:
                    del self.unanswered[place]
                    self._found += answer.id != self._me.id
                    self._on_found((answer,))
        self._trying.discard(place)
