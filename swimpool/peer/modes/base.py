"""The mode of a private run, and the base class of the others."""

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from swimpool.ipc.script_messages import OpenTunnels, TunnelState
from swimpool.ipc.worker_messages import Saving
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.wire import Member, Send, SendDatagram
from swimpool.peer.workers import OnPrints
from swimpool.stealing.config import Config
from swimpool.stealing.protocol.client import Finish
from swimpool.stealing.protocol.effects import DiskEffect, Exit, Role
from swimpool.stealing.protocol.events import Event
from swimpool.stealing.protocol.summary import Summary
from swimpool.task_thread import TaskThread

if TYPE_CHECKING:
    from swimpool.peer.call_log import CallLog

LAST_LOG_S = 0.3  # a slow disk must not hold up a peer that has been told to leave


class Mode:
    shared = False
    eviction_signals: tuple[int, ...] = ()  # in a private run, the script decides what they mean
    grace_s = 0.0
    on_prints: OnPrints = None
    call_log: "CallLog | None" = None
    role = Role()  # as the core last told it
    failure = ""  # why this peer had to leave

    def __init__(self, me: Member, config: Config) -> None:
        self.me = me
        self.config = config
        # For the states and workdirs of a run with no directory. A worker makes it if need be.
        top = next(filter(os.path.isdir, [os.environ.get("TMPDIR", "")]), "/tmp")
        self._scratch = os.path.join(top, f"swimpool-{me.id.hex()}")
        self._deleter: TaskThread | None = None
        self.saving = Saving(os.path.abspath(self._scratch))
        # Messages that are sent within this context go out together.
        self.sending: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def start(
        self,
        nursery: trio.Nursery,
        summarize: Callable[[], Summary | None],
        handle: Callable[[Event], None],
        pump: Callable[[], None],
    ) -> None:
        """`handle` takes an event, and `pump` is called after a batch of them."""
        self._handle: Callable[[Event], None] = handle

    def carry_out(self, effect: Send | SendDatagram | WantContacts | DiskEffect) -> None:
        """Takes the core's effects on the network and the run directory."""

    def discard(self, folder: str) -> None:
        """Deletes a call's folder, which may take long."""
        from swimpool.store.call_folders import discard

        self._deleter = self._deleter or TaskThread(lambda _: None)
        self._deleter.add(lambda: discard(folder))

    async def clean_up(self) -> None:
        """Called last, when the workers have gone."""
        if self.call_log:
            with trio.move_on_after(LAST_LOG_S):
                await self.call_log.close()
        if os.path.isdir(self._scratch):
            from swimpool.store.trees import remove

            await trio.to_thread.run_sync(remove, self._scratch, abandon_on_cancel=True)

    def tick(self) -> None:
        """Called whenever the shell wakes."""

    def summarize(self, *, last: bool = False) -> None:
        """On the seed, tells those who watch the run how it stands."""

    def on_lead(self, term: int) -> str:
        """This peer has become the seed. Returns why its script must not begin, or ""."""
        return ""

    def on_finish(self, finish: Finish) -> None:
        """The script has ended. The core must get `finish`, now or later."""
        self._handle(finish)

    def open_tunnels(self, request: OpenTunnels) -> None:
        pass

    def tunnel_states(self) -> tuple[TunnelState, ...]:
        return ()

    async def close_tunnels(self, exit: Exit) -> None:
        """Called before anything else is closed, while this peer's children are still alive."""

    async def close(self, exit: Exit) -> None:
        pass
