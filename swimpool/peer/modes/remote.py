"""The mode of a peer behind a tunnel. It sees no run directory, and is never the seed."""

import contextlib
import os
import socket
from collections.abc import Callable
from dataclasses import replace

import trio

from swimpool.ipc.script_messages import Configure, Sharing
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.wire import Member
from swimpool.peer.link import Link
from swimpool.peer.log import Log
from swimpool.peer.modes.shared import SharedMode
from swimpool.stealing.config import Storage
from swimpool.stealing.protocol.effects import DiskEffect
from swimpool.stealing.protocol.events import Event
from swimpool.stealing.protocol.summary import Summary


class RemoteMode(SharedMode):
    def __init__(self, me: Member, configure: Configure, sharing: Sharing, log: Log) -> None:
        super().__init__(me, configure, sharing, log, Credentials(sharing.secret), Storage.REMOTE)
        self._name = "the run"
        self.saving = replace(self.saving, sends_states=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(sharing.run)
        self._listener = socket.create_server(sharing.run, family=socket.AF_UNIX)

    def start(
        self,
        nursery: trio.Nursery,
        summarize: Callable[[], Summary | None],
        handle: Callable[[Event], None],
        pump: Callable[[], None],
    ) -> None:
        super().start(nursery, summarize, handle, pump)
        nursery.start_soon(self._accept)

    async def _accept(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._listener)
            self._nursery.start_soon(self._serve, self._listener.accept()[0])

    async def _serve(self, sock: socket.socket) -> None:
        with sock:
            await self._router.serve(Link(sock))

    def _carry_out(self, effect: DiskEffect | WantContacts) -> None:
        pass  # it meets the client when a tunnel opens, and the others through the client

    def _publish(self, summary: Summary, last: bool) -> None:
        pass

    async def _where_output_is(self) -> str:
        return "its output is with its client"

    async def _close(self) -> None:
        pass
