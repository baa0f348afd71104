"""What only the peer of a shared run has: the network, and the run's home."""

from collections.abc import Callable
from functools import partial

import trio

from swimpool.discovery.meeting import network_name
from swimpool.ipc.peer_messages import CODEC, Inquire, OtherDirectory, Printed, Referral
from swimpool.ipc.script_messages import Configure, Sharing
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.transport.limits import claim_limits
from swimpool.p2p.transport.sockets import listen
from swimpool.p2p.transport.transport import Transport
from swimpool.p2p.wire import Member, Received, ReceivedDatagram, Send, SendDatagram, StreamLost
from swimpool.peer.census import Census
from swimpool.peer.log import Log
from swimpool.peer.modes.directory import DirectoryHome, Home, NetworkHome
from swimpool.peer.spawning import FILES_PER_WORKER
from swimpool.stealing.claims import Ending, ExitReason
from swimpool.stealing.config import Storage
from swimpool.stealing.peer import Peer
from swimpool.stealing.protocol.client import Finish
from swimpool.stealing.protocol.effects import ClaimTerm, DiskEffect, Exit
from swimpool.stealing.protocol.events import Event
from swimpool.stealing.seed.overdue import OverdueCalls

SUMMARY_EVERY_S = 1.0


class Outside:
    def __init__(
        self, nameless: Member, configure: Configure, sharing: Sharing, stdout: int, log: Log
    ) -> None:
        """Raises OSError if it cannot listen, and ValueError for a bad secret."""
        name = network_name(sharing.run)
        if name is None:
            credentials = Credentials(sharing.secret)
        else:
            credentials = Credentials.from_passphrase(sharing.secret.decode(errors="replace"), name)
        sockets = listen(sharing.listen, sharing.port)
        self.me = me = Member(
            nameless.id, nameless.host, sharing.label, sharing.advertise, sockets.port
        )
        self.config = configure.config(Storage.DIRECTORY if name is None else Storage.REPLICAS)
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
        self.sending = self._transport.batch
        # mDNS may name peers before there is a core to tell. It posts only a few of its own accord.
        self._early: list[Event] = []
        self._handle: Callable[[Event], None] = self._early.append
        self._pump: Callable[[], None] = lambda: None
        self.home: Home
        if name is None:
            self.home = DirectoryHome(
                sharing.run, me, configure.launch, stdout, log, self._post, sharing.secret
            )
        else:
            self.home = NetworkHome(name, sharing.join, me, log, self._post)
            self.home.enter()
        workers = f"{self.config.workers} worker{'s' * (self.config.workers > 1)}"
        source = "max_workers" if configure.max_workers else configure.allowance.cpus_source
        self._greeting = f"peer {me} works with {workers}, going by {source}"
        self._by_hand_in = sharing.run if configure.launch.by_hand and name is None else None
        self._took_part = False
        self._summarize_at = 0.0

    def start(
        self,
        nursery: trio.Nursery,
        peer: Peer,
        overdue: OverdueCalls,
        handle: Callable[[Event], None],
        pump: Callable[[], None],
    ) -> None:
        """`handle` takes an event, and `pump` is called after a batch of them."""
        self._peer, self._handle, self._pump = peer, handle, pump
        self._census = Census(peer, overdue)
        self.home.start(nursery, self._transport)
        nursery.start_soon(self._transport.run)
        for event in self._early:
            self._post(event)

    def carry_out(self, effect: Send | SendDatagram | WantContacts | DiskEffect) -> None:
        if isinstance(effect, Send):
            self._transport.send(effect.to, effect.message)
        elif isinstance(effect, SendDatagram):
            self._transport.send_datagram(effect.to, effect.message)
        else:
            if isinstance(effect, ClaimTerm) and effect.claim.end:
                self.summarize(last=True)
            self.home.carry_out(effect)

    def tick(self) -> None:
        if trio.current_time() >= self._summarize_at:
            self.summarize()
        if self._peer.reporter.seed and not self._took_part:  # a late element says nothing
            self._took_part = True
            if not self.config.quiet:
                self._log.say(self._greeting)
        self.home.tick()

    def on_prints(self, lines: bytes) -> None:
        """Whole lines that this peer's calls have printed."""
        seed = self._peer.reporter.seed if self._forwarding and lines else None
        if seed and seed.id == self.me.id:
            self._show(self.me, lines)
            return
        self._log.write(lines)
        if seed:
            self._transport.send(seed, Printed(lines))

    async def close(self, exit: Exit) -> None:
        end, name = exit.end, self.home.name
        self.summarize(last=True)
        if end and end.how is Ending.STOPPED:
            self._log.say(f"{name} was stopped")
        elif end and end.how is Ending.FAILED:
            if not self._took_part or not end.output_term:
                self._log.say(f"{name} has failed: {end.reason}")
        elif end and exit.parting is ExitReason.DISMISSED and not self._took_part:
            from swimpool.store.resuming import rerun_hint

            path = self._by_hand_in
            hint = await trio.to_thread.run_sync(rerun_hint, path) if path else ""
            self._log.say(f"the run has finished already; {self.home.output}{hint}")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.home.close)
            nursery.start_soon(self._transport.flush)

    def summarize(self, *, last: bool = False) -> None:
        now = trio.current_time()
        if summary := self._census.take(now):
            self._summarize_at = now + SUMMARY_EVERY_S
            self.home.summarize(summary, last=last)

    def _on_network(self, event: Received | ReceivedDatagram | StreamLost) -> None:
        if isinstance(event, StreamLost):
            self.home.on_lost(event)
        elif isinstance(event.message, Printed | Inquire):
            if isinstance(event, Received):
                self._on_aside(event.sender, event.message)
            return
        elif isinstance(event.message, OtherDirectory):
            if isinstance(event, Received):
                self.home.on_refused(event.sender, event.message.path)
            return
        elif isinstance(event, Received) and self._peer.succession.seed:
            self.home.check_peer(event.sender)
        self._handle(event)

    def _on_aside(self, sender: Member, message: Printed | Inquire) -> None:
        """The core never hears of these, so whoever only inquires does not become a member."""
        if isinstance(message, Printed):
            self._show(sender, message.lines)
        elif summary := self._census.take(trio.current_time()):
            self._transport.send(sender, summary)
            if message.stop:
                self._handle(Finish(Ending.STOPPED))
        else:
            self._transport.send(sender, Referral(self._peer.allegiance.seed))

    def _show(self, source: Member, lines: bytes) -> None:
        prefix = f"[{source}] ".encode()
        self._log.write(b"".join(prefix + line for line in lines.splitlines(keepends=True)))

    def _post(self, event: Event) -> None:
        self._token.run_sync_soon(partial(self._take, event))

    def _take(self, event: Event) -> None:
        self._handle(event)
        self._on_batch()

    def _on_batch(self) -> None:
        self._pump()
        self.tick()
