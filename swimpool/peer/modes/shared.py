"""What all shared modes have in common: the transport, summaries and prints."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import trio

from swimpool.ipc.peer_messages import CODEC, Envelope, Inquire, OtherDirectory, Printed, Referral
from swimpool.ipc.script_messages import Configure, OpenTunnels, Sharing, TunnelState
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.transport.limits import claim_limits
from swimpool.p2p.transport.sockets import listen
from swimpool.p2p.transport.transport import Transport
from swimpool.p2p.wire import Member, Received, Send, SendDatagram
from swimpool.peer.log import Log
from swimpool.peer.modes.base import Mode
from swimpool.peer.router import Arrival, Router
from swimpool.peer.spawning import FILES_PER_WORKER
from swimpool.process import EVICTION_SIGNALS
from swimpool.stealing.claims import Ending, ExitReason
from swimpool.stealing.config import Storage
from swimpool.stealing.protocol.client import Finish
from swimpool.stealing.protocol.effects import DiskEffect, Exit
from swimpool.stealing.protocol.events import Event
from swimpool.stealing.protocol.messages import Ended
from swimpool.stealing.protocol.summary import Summary
from swimpool.text import counted

if TYPE_CHECKING:
    from swimpool.peer.tunnels import Tunnels

SUMMARY_EVERY_S = 1.0

_NOT_FOR_THE_CORE = (Printed, Inquire, OtherDirectory, Envelope)


class SharedMode(Mode, ABC):
    shared = True
    eviction_signals = EVICTION_SIGNALS
    _name: str  # of the run, for messages

    def __init__(
        self,
        nameless: Member,
        configure: Configure,
        sharing: Sharing,
        log: Log,
        credentials: Credentials,
        storage: Storage,
    ) -> None:
        """Raises OSError if it cannot listen."""
        sockets = listen(sharing.listen, sharing.port)
        me = Member(
            nameless.id, nameless.host, sharing.label, sharing.advertise, sockets.port, sharing.zone
        )
        super().__init__(me, configure.config(storage))
        self.on_prints = self._forward_prints
        self.grace_s = sharing.grace_s
        ends_at = time.monotonic() + sharing.time_left_s
        self.saving = replace(self.saving, heeds_warnings=bool(self.grace_s), ends_at=ends_at)
        self._log = log
        self._forwarding = sharing.forward_output
        self._token = trio.lowlevel.current_trio_token()
        self._transport = Transport(
            me,
            sockets,
            credentials,
            CODEC,
            self._on_network,
            log.say,
            on_batch=self._on_batch,
            limits=claim_limits(reserved_files=FILES_PER_WORKER * self.config.workers),
        )
        self._router = Router(
            me, self._transport, lambda: self.role.seed, self._on_network, self._on_batch
        )
        self._tunnels: Tunnels | None = None
        self.sending = self._transport.batch
        workers = counted(self.config.workers, "worker")
        source = "max_workers" if configure.max_workers else configure.allowance.cpus_source
        self._greeting = f"peer {me} works with {workers}, going by {source}"
        self._took_part = False
        self._summarize_at = 0.0

    def start(
        self,
        nursery: trio.Nursery,
        summarize: Callable[[], Summary | None],
        handle: Callable[[Event], None],
        pump: Callable[[], None],
    ) -> None:
        self._nursery, self._summary, self._handle, self._pump = nursery, summarize, handle, pump
        nursery.start_soon(self._transport.run)

    def carry_out(self, effect: Send | SendDatagram | WantContacts | DiskEffect) -> None:
        if isinstance(effect, Send):
            self._router.send(effect.to, effect.message)
        elif isinstance(effect, SendDatagram):
            self._router.send_datagram(effect.to, effect.message)
        else:
            self._carry_out(effect)

    def tick(self) -> None:
        if trio.current_time() >= self._summarize_at:
            self.summarize()
        if self.role.seed and not self._took_part:  # a late element says nothing
            self._took_part = True
            if self.config.workers and not self.config.quiet:
                self._log.say(self._greeting)

    def on_finish(self, finish: Finish) -> None:
        self._post(finish)

    def open_tunnels(self, request: OpenTunnels) -> None:
        from swimpool.peer.tunnels import Tunnels

        if self._tunnels is None:
            self._tunnels = Tunnels(self._nursery, self._router, self._has_calls, self._log.say)
        self._tunnels.open(request)

    def tunnel_states(self) -> tuple[TunnelState, ...]:
        return tuple(self._tunnels.states.values()) if self._tunnels else ()

    async def close_tunnels(self, exit: Exit) -> None:
        """The peers behind them cannot read in the run directory that the run has ended."""
        if self._tunnels:
            self._tunnels.begin_closing()
        await self._router.close(Ended("", exit.end) if exit.end and self._tunnels else None)

    async def close(self, exit: Exit) -> None:
        end, name = exit.end, self._name
        self.summarize(last=True)
        if end and end.how is Ending.STOPPED:
            self._log.say(f"{name} was stopped")
        elif end and end.how is Ending.FAILED:
            if not self._took_part or not end.output_term:
                self._log.say(f"{name} has failed: {end.reason}")
        elif end and exit.parting is ExitReason.DISMISSED and not self._took_part:
            self._log.say(f"the run has finished already; {await self._where_output_is()}")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._close)
            nursery.start_soon(self._transport.flush)

    def summarize(self, *, last: bool = False) -> None:
        if summary := self._summary():
            self._summarize_at = trio.current_time() + SUMMARY_EVERY_S
            self._publish(summary, last)

    @abstractmethod
    def _carry_out(self, effect: DiskEffect | WantContacts) -> None: ...

    @abstractmethod
    def _publish(self, summary: Summary, last: bool) -> None: ...

    @abstractmethod
    async def _where_output_is(self) -> str: ...

    @abstractmethod
    async def _close(self) -> None: ...

    def _has_calls(self) -> bool:
        summary = self._summary()
        return summary is not None and summary.pending > 0

    def _on_network(self, event: Arrival) -> None:
        if not isinstance(event, Received) or not isinstance(event.message, _NOT_FOR_THE_CORE):
            self._handle(event)
        elif isinstance(event.message, Envelope):
            self._router.on_envelope(event.message)
        elif isinstance(event.message, Printed):
            self._show(event.sender, event.message.lines)
        elif isinstance(event.message, Inquire):
            self._answer(event.sender, event.message)

    def _answer(self, sender: Member, message: Inquire) -> None:
        """The core never hears of an inquiry, so its sender does not become a member."""
        if summary := self._summary():
            self._transport.send(sender, summary)
            if message.stop:
                self._handle(Finish(Ending.STOPPED))
        else:
            self._transport.send(sender, Referral(self.role.seed))

    def _forward_prints(self, lines: bytes) -> None:
        """Whole lines that this peer's calls have printed."""
        seed = self.role.seed if self._forwarding and lines else None
        if seed and seed.id == self.me.id:
            self._show(self.me, lines)
            return
        self._log.write(lines)
        if seed:
            self._router.send(seed, Printed(lines))

    def _show(self, source: Member, lines: bytes) -> None:
        prefix = f"[{source}] ".encode()
        self._log.write(b"".join(prefix + line for line in lines.splitlines(keepends=True)))

    def _post(self, event: Event) -> None:
        self._token.run_sync_soon(self._take, event)

    def _take(self, event: Event) -> None:
        self._handle(event)
        self._on_batch()

    def _on_batch(self) -> None:
        self._pump()
        self.tick()
