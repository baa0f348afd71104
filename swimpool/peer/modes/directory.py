"""The mode of a shared run that has a run directory."""

import time
from dataclasses import replace
from functools import partial

import trio

from swimpool.discovery.rendezvous import has_entered, read_lease
from swimpool.ipc.peer_messages import Inquire, OtherDirectory, Printed
from swimpool.ipc.script_messages import Configure, Sharing
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.wire import Member, Received
from swimpool.peer.call_log import CallLog
from swimpool.peer.disk import Disk
from swimpool.peer.log import Log
from swimpool.peer.modes.shared import SharedMode
from swimpool.peer.prints import StdoutCopy
from swimpool.peer.router import Arrival
from swimpool.stealing.config import Storage
from swimpool.stealing.protocol.client import Finish
from swimpool.stealing.protocol.effects import ClaimTerm, DiskEffect
from swimpool.stealing.protocol.events import Evicted
from swimpool.stealing.protocol.summary import Summary
from swimpool.stealing.settings import ELECTION
from swimpool.store.call_logs import CallLogFile
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files, RunDirectoryError
from swimpool.task_thread import TaskThread


class DirectoryMode(SharedMode):
    def __init__(
        self, me: Member, configure: Configure, sharing: Sharing, stdout: int, log: Log
    ) -> None:
        credentials = Credentials(sharing.secret)
        super().__init__(me, configure, sharing, log, credentials, Storage.DIRECTORY)
        self._name = f"the run in {sharing.run}"
        self.saving = replace(self.saving, folder=sharing.run, secret=sharing.secret)
        self._by_hand = configure.launch.by_hand
        self._stdout = stdout
        self._copy: StdoutCopy | None = None  # while this peer's script leads
        self._directory = RunDirectory(sharing.run, Files(log.say, persistent=True))
        self._directory.bind(sharing.secret)
        quietly = RunDirectory(sharing.run, Files(lambda _: None))  # the ledger tells of trouble
        quietly.bind(sharing.secret)
        self.call_log = CallLog(CallLogFile(quietly, me.id), log.say)
        self._closed = False
        self._checked = {me.id}
        self._checks = TaskThread(self._on_error)
        self._disk = Disk(self._directory, self.me, configure.launch, self._post, self._on_error)

    def tick(self) -> None:
        super().tick()
        self._disk.complain_if_stuck()

    def on_lead(self, term: int) -> str:
        self._copy = StdoutCopy(self._stdout, self._directory, term)
        return ""

    def on_finish(self, finish: Finish) -> None:
        """The core may end the run once the copy of stdout is whole."""
        assert self._copy
        copy, self._copy = self._copy, None
        copy.finish(lambda: self._post(finish))

    def _carry_out(self, effect: DiskEffect | WantContacts) -> None:
        if isinstance(effect, ClaimTerm) and effect.claim.end:
            self.summarize(last=True)
        self._disk.carry_out(effect)

    def _publish(self, summary: Summary, last: bool) -> None:
        self._disk.summarize(summary, last=last)

    def _on_network(self, event: Arrival) -> None:
        if isinstance(event, Received):
            sender, message = event.sender, event.message
            is_new = sender.id not in self._checked and not isinstance(message, Printed | Inquire)
            if isinstance(message, OtherDirectory):
                self._checks.add(partial(self._leave_if_copy, sender, message.path))
            elif is_new and self.role.is_seed and not sender.zone:
                self._checked.add(sender.id)
                self._checks.add(partial(self._check_peer, sender))
        super()._on_network(event)

    async def _where_output_is(self) -> str:
        from swimpool.store.resuming import rerun_hint

        directory = self._directory
        hint = await trio.to_thread.run_sync(rerun_hint, directory.path) if self._by_hand else ""
        return f"its output is {directory.stdout}{hint}"

    async def _close(self) -> None:
        self._closed = True
        copied = trio.Event()
        if self._copy:
            self._copy.finish(lambda: self._token.run_sync_soon(copied.set))
        await self._disk.close()
        if self._copy:
            await copied.wait()

    def _check_peer(self, peer: Member) -> None:
        """The seed sends away a peer that was started on a copy of this directory.

        A copy has the same credentials and lists the same peers, so nothing else keeps it out.
        """
        if not has_entered(self._directory, peer.id):
            self._directory.files.confirm()
            refusal = OtherDirectory(self._directory.path)
            self._token.run_sync_soon(self._transport.send, peer, refusal)

    def _leave_if_copy(self, seed: Member, original: str) -> None:
        """Leaves unless the seed renews its lease here, in which case it only missed our file."""
        lease = read_lease(self._directory, seed.id)
        if not self._copy:  # a leading peer cannot wait: it would take the original's peers
            time.sleep(ELECTION.stale_s)
        if read_lease(self._directory, seed.id) != lease:
            self._log.say(
                f"this peer stays, although the seed did not find its file in "
                f"{self._directory.peers}"
            )
            return
        self._leave(
            f"{self._directory.path} is a copy of a run that is still at work, in {original} on "
            f"{seed.host}, so this element leaves. To make the copy a run of its own, delete "
            f"{self._directory.inner('credentials')} and start again."
        )

    def _on_error(self, error: Exception) -> None:
        known = isinstance(error, RunDirectoryError)
        self._leave(str(error) if known else f"cannot use {self._directory.path}: {error}")

    def _leave(self, why: str) -> None:
        if not self.failure and not self._closed:
            self.failure = why
            self._post(Evicted(warned=True))
