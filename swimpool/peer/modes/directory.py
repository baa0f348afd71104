"""Where a shared run lives: in a run directory, or only on the network."""

import socket
import time
from collections.abc import Callable
from functools import partial
from random import Random
from typing import TYPE_CHECKING, TypeAlias

import trio

from swimpool.discovery.meeting import CONTACTS
from swimpool.discovery.rendezvous import has_entered, read_lease
from swimpool.ipc.peer_messages import OtherDirectory
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.transport.transport import Transport
from swimpool.p2p.wire import Loss, Member, StreamLost
from swimpool.peer.disk import Disk
from swimpool.peer.log import Log
from swimpool.peer.prints import StdoutCopy
from swimpool.stealing.claims import Launch
from swimpool.stealing.election.lease import HUSH_S
from swimpool.stealing.protocol.client import Finish
from swimpool.stealing.protocol.effects import DiskEffect
from swimpool.stealing.protocol.events import Contacts, Event, Evicted
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files, RunDirectoryError
from swimpool.store.summary import Summary
from swimpool.task_thread import TaskThread

if TYPE_CHECKING:
    from swimpool.discovery.mdns import Mdns

EAGER_CONTACTS = 16  # so many peers are met as soon as mDNS names them; gossip brings the rest
IDENTIFY_S = 5.0

Post: TypeAlias = Callable[[Event], None]  # may be called from any thread


class DirectoryHome:
    def __init__(
        self,
        path: str,
        me: Member,
        launch: Launch,
        stdout: int,
        log: Log,
        post: Post,
        secret: bytes,
    ) -> None:
        self._log = log
        self._post = post
        self._stdout = stdout
        self._copy: StdoutCopy | None = None
        self._directory = RunDirectory(path, Files(log.say, persistent=True))
        self._directory.bind(secret)
        self.failure = ""  # why this peer had to leave
        self._closed = False
        self._heard = {me.id}
        self._checks = TaskThread(self._on_error)
        self._disk = Disk(self._directory, me, launch, post, self._on_error)
        self.name = f"the run in {path}"
        self.output = f"its output is {self._directory.stdout}"

    def start(self, nursery: trio.Nursery, transport: Transport) -> None:
        self._transport, self._token = transport, trio.lowlevel.current_trio_token()

    def carry_out(self, effect: DiskEffect | WantContacts) -> None:
        self._disk.carry_out(effect)

    def tick(self) -> None:
        self._disk.complain_if_stuck()

    def summarize(self, summary: Summary, *, last: bool = False) -> None:
        self._disk.summarize(summary, last=last)

    def on_lost(self, lost: StreamLost) -> None:
        pass

    def check_peer(self, peer: Member) -> None:
        """The seed sends away a peer that was started on a copy of this directory.

        A copy has the same credentials and lists the same peers, so nothing else keeps it out.
        """
        if peer.id not in self._heard:
            self._heard.add(peer.id)
            self._checks.add(partial(self._check_peer, peer))

    def on_refused(self, seed: Member, original: str) -> None:
        self._checks.add(partial(self._leave_if_copy, seed, original))

    def on_lead(self, term: int, alone: bool) -> str:
        self._copy = StdoutCopy(self._stdout, self._directory, term)
        return ""

    def on_finish(self, finish: Finish) -> None:
        """The core may end the run once the copy of stdout is whole."""
        assert self._copy
        copy, self._copy = self._copy, None
        copy.finish(lambda: self._post(finish))

    async def close(self) -> None:
        self._closed = True
        copied = trio.Event()
        if self._copy:
            self._copy.finish(lambda: self._token.run_sync_soon(copied.set))
        await self._disk.close()
        if self._copy:
            await copied.wait()

    def _check_peer(self, peer: Member) -> None:
        if not has_entered(self._directory, peer.id):
            self._directory.files.confirm()
            refusal = OtherDirectory(self._directory.path)
            self._token.run_sync_soon(self._transport.send, peer, refusal)

    def _leave_if_copy(self, seed: Member, original: str) -> None:
        """The seed may only have been slow to see our file. In a copy, its lease stands still."""
        lease = read_lease(self._directory, seed.id)
        if not self._copy:  # or we lead, and would meanwhile take the original's peers
            time.sleep(HUSH_S)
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


class NetworkHome:
    """Peers meet by mDNS or, if `listed` has any, at those hosts and ports."""

    def __init__(
        self, name: str, listed: tuple[tuple[str, int], ...], me: Member, log: Log, post: Post
    ) -> None:
        self._listed = listed
        self._me = me
        self._log = log
        self._post = post
        self._found = 0
        self.refusal = self.failure = ""
        self._trying: set[tuple[str, int]] = set()
        self._unanswered: dict[tuple[str, int], str] = {}
        self._thread = TaskThread(lambda error: log.say(f"mDNS failed: {error}"))
        self._mdns: Mdns | None = None
        self.name = f"the run {name}"
        self.output = "its output is in the log of its last seed"
        if not listed:
            from swimpool.discovery import mdns

            self._mdns = mdns.Mdns(name, me, self._on_found)

    def start(self, nursery: trio.Nursery, transport: Transport) -> None:
        self._nursery, self._transport = nursery, transport

    def enter(self) -> None:
        if self._mdns:
            self._thread.add(self._mdns.enter)

    def carry_out(self, effect: DiskEffect | WantContacts) -> None:
        assert isinstance(effect, WantContacts)
        if self._mdns:
            self._post(Contacts(tuple(self._mdns.contacts())))
            self._announce_again()
        untried = [place for place in self._listed if place not in self._trying]
        # At first all of them: few may be up, and this peer must not take office beside them.
        count = min(CONTACTS, len(untried)) if self._found else len(untried)
        for place in Random().sample(untried, count):
            self._trying.add(place)
            self._nursery.start_soon(self._identify, place)

    def tick(self) -> None:
        pass

    def summarize(self, summary: Summary, *, last: bool = False) -> None:
        self._announce_again()  # only seeds get here, and two of them should meet soon

    def on_lost(self, lost: StreamLost) -> None:
        if lost.loss is Loss.REJECTED:
            self.refusal = f"peer {lost.peer} at {lost.detail}"
        elif self._mdns and lost.loss in (Loss.GONE, Loss.REFUSED):
            self._mdns.forget(lost.peer)

    def check_peer(self, peer: Member) -> None:
        pass

    def on_refused(self, seed: Member, original: str) -> None:
        pass

    def on_lead(self, term: int, alone: bool) -> str:
        """Returns why the script must not begin, if there is a reason."""
        if alone and term == 1 and self.refusal:
            return (
                f"{self.name} is under way, but this peer is refused by {self.refusal}. Give all "
                "its peers the same SWIMPOOL_SECRET and Python, or give this run another name."
            )
        if alone and self._unanswered:
            tried = ", ".join(self._unanswered.values())
            self._log.say(f"no peer in SWIMPOOL_JOIN has answered so far ({tried}); still trying")
        return ""

    def on_finish(self, finish: Finish) -> None:
        self._post(finish)

    async def close(self) -> None:
        if self._mdns:
            self._thread.add(self._mdns.leave)
            await self._thread.drain()

    def _announce_again(self) -> None:
        if self._mdns and self._thread.busy_since is None:
            self._thread.add(self._mdns.announce_again)

    def _on_found(self, member: Member) -> None:
        self._found += 1
        if self._found <= EAGER_CONTACTS:
            self._post(Contacts((member,)))

    async def _identify(self, place: tuple[str, int]) -> None:
        host, port = place
        self._unanswered[place] = f"{host}:{port}: no answer"
        with trio.move_on_after(IDENTIFY_S):
            try:
                found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                answer = await self._transport.identify([str(f[4][0]) for f in found], port)
            except (OSError, UnicodeError) as error:
                self._unanswered[place] = f"{host}:{port}: {error}"
            else:
                if isinstance(answer, str):
                    self.refusal = f"{host}:{port} ({answer})"
                else:
                    del self._unanswered[place]
                    self._found += answer.id != self._me.id
                    self._post(Contacts((answer,)))
        self._trying.discard(place)


Home: TypeAlias = DirectoryHome | NetworkHome
