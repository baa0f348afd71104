"""What only the peer of a shared run has: the network, the run directory and the stdout copy."""

from collections.abc import Callable

import trio

from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.files import Files
from swimpool.p2p.codec import Codec
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.swim.membership import WantContacts
from swimpool.p2p.transport.transport import Sockets, Transport
from swimpool.p2p.wire import Member, Send, SendDatagram
from swimpool.peer.disk import Disk
from swimpool.peer.lanes import Log
from swimpool.peer.prints import StdoutCopy
from swimpool.peer.protocol import Sharing
from swimpool.stealing import io
from swimpool.stealing.messages import Message
from swimpool.stealing.peer import Peer
from swimpool.stealing.requests import Finish
from swimpool.stealing.terms import Ending, Launch, Parting
from swimpool.store.summary import PeerSummary, Summary

SUMMARY_EVERY_S = 1.0


class Outside:
    def __init__(
        self,
        greeting: str,
        me: Member,
        launch: Launch,
        sharing: Sharing,
        sockets: Sockets,
        stdout: int,
        log: Log,
    ) -> None:
        self._log = log
        self._summarize_at = 0.0
        self._greeting: str | None = greeting
        self._stdout = stdout
        self._copy: StdoutCopy | None = None
        self._token = trio.lowlevel.current_trio_token()
        self._handle: Callable[[io.Event], None]
        self._directory = RunDirectory(sharing.directory, Files(log.say, persistent=True))
        self._disk = Disk(self._directory, me, launch, self._post, self._on_disk_error)
        self._transport = Transport(
            me,
            sockets,
            Credentials(sharing.secret),
            Codec(Message),
            lambda event: self._handle(event),
            log.say,
        )

    def start(self, nursery: trio.Nursery, handle: Callable[[io.Event], None]) -> None:
        self._handle = handle
        nursery.start_soon(self._transport.run)

    def carry_out(self, effect: Send | SendDatagram | WantContacts | io.DiskEffect) -> None:
        if isinstance(effect, Send):
            self._transport.send(effect.to, effect.message)
        elif isinstance(effect, SendDatagram):
            self._transport.send_datagram(effect.to, effect.message)
        else:
            self._disk.carry_out(effect)

    def tick(self, peer: Peer, workers: int) -> None:
        now = trio.current_time()
        if (seed := peer.succession.seed) and now >= self._summarize_at:
            self._summarize_at = now + SUMMARY_EVERY_S
            present = seed.sessions.present()
            peers = tuple(PeerSummary(m, "peer", False, workers, 0, 0, ()) for m in present)
            done, pending = seed.ledger.done_calls, seed.ledger.pending_calls
            self._disk.summarize(Summary(seed.office.term, done, 0, pending, 0.0, peers))
        if peer.reporter.seed and self._greeting:  # a late element has nothing to say for itself
            self._log.say(self._greeting)
            self._greeting = None
        self._disk.complain_if_stuck()

    def copy_stdout(self, term: int) -> None:
        self._copy = StdoutCopy(self._stdout, self._directory, term)

    def after_stdout(self, finish: Finish) -> None:
        """Lets the core end the run once the copy of stdout is whole."""
        assert self._copy
        copy, self._copy = self._copy, None
        copy.finish(lambda: self._post(finish))

    async def close(self, exit: io.Exit) -> None:
        took_part = self._greeting is None
        if exit.end and exit.end.how is Ending.FAILED:
            if not took_part or not exit.end.output_term:
                self._log.say(f"the run in {self._directory.path} has failed: {exit.end.reason}")
        elif exit.end and exit.parting is Parting.DISMISSED and not took_part:
            self._log.say(f"the run has finished already; its output is {self._directory.stdout}")
        copied = trio.Event()
        if self._copy:
            self._copy.finish(lambda: self._token.run_sync_soon(copied.set))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._disk.close)
            nursery.start_soon(self._transport.flush)
            if self._copy:
                await copied.wait()

    def _post(self, event: io.Event) -> None:
        self._token.run_sync_soon(lambda: self._handle(event))

    def _on_disk_error(self, error: Exception) -> None:
        self._log.say(f"this peer cannot use {self._directory.path}, and leaves: {error}")
        self._post(io.Evicted(warned=True))
