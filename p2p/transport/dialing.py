"""Opening a stream: a race between a peer's addresses, and what it means if all of them lose."""

import contextlib
import enum
import errno
import ssl
from collections.abc import Callable
from dataclasses import dataclass, replace

import trio

from swimpool.p2p.transport.channel import Channel
from swimpool.p2p.transport.hello import Greeter, read_hello, read_introduction
from swimpool.p2p.transport.limits import Limits, cancel_after
from swimpool.p2p.transport.sockets import connect, endpoint
from swimpool.p2p.wire import MAX_ADDRESSES, Loss, Malformed, Member, StreamLost

FIRST_RETRY_S = 0.02
MAX_RETRY_S = 1.0

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Answer(enum.Enum):
    """What happened at one address."""

    NONE = enum.auto()  # nothing that says whether the peer lives
    INTERRUPTED = enum.auto()  # likewise, but worth another try: it is crowded, or just dying
    ABSENT = enum.auto()  # refused, or another peer of this run
    OTHER_CREDENTIALS = enum.auto()
    OTHER_VERSION = enum.auto()
    WELCOME = enum.auto()


@dataclass(eq=False)
class Dial:
    """One try at reaching a peer.

    `proven` are the addresses where it has authenticated before, the latest first. The winning
    channel goes to `adopt`, with this peer's hello in its outbox.
    """

    _peer: Member
    _proven: tuple[str, ...]
    _greeter: Greeter
    _limits: Limits
    _adopt: Callable[[Channel, str], None]

    def __post_init__(self) -> None:
        self._scope = trio.CancelScope()
        self._abandoned = False
        addresses = self._proven + self._peer.addresses[:MAX_ADDRESSES]
        self._answers = dict.fromkeys(addresses, (Answer.NONE, "no answer"))

    def abandon(self) -> None:
        """From now on `adopt` is not called, and nothing is reported."""
        self._abandoned = True
        self._scope.cancel()

    async def run(self, slots: trio.CapacityLimiter) -> StreamLost | None:
        with self._scope:
            async with slots, trio.open_nursery() as timer:
                timer.start_soon(cancel_after, self._limits.handshake_s, self._scope)
                await self._race()
                self._scope.cancel()
        return None if self._abandoned else self._verdict()

    async def _race(self) -> None:
        async with trio.open_nursery() as attempts:
            for address in self._answers:
                failed = trio.Event()
                attempts.start_soon(self._persist, address, failed)
                with trio.move_on_after(self._limits.stagger_s):
                    await failed.wait()

    async def _persist(self, address: str, failed: trio.Event) -> None:
        pause_s = FIRST_RETRY_S
        while True:
            answer, _ = self._answers[address] = await self._attempt(address)
            failed.set()
            if answer is not Answer.INTERRUPTED:
                break
            await trio.sleep(pause_s)
            pause_s = min(2 * pause_s, MAX_RETRY_S)
        if answer is Answer.OTHER_VERSION or self._is_gone_from(address):
            self._scope.cancel()

    async def _attempt(self, address: str) -> tuple[Answer, str]:
        channel = None
        try:
            sock = await connect(address, self._peer.port)
            channel = Channel(sock, self._greeter.client_context)
            answer, words = await self._greet(channel)
            if answer is Answer.WELCOME and not self._abandoned:
                self.abandon()
                winner, channel = channel, None
                self._adopt(winner, address)
            return answer, words
        except (OSError, Malformed) as error:
            return _interpret(error)
        finally:
            if channel:
                channel.close()

    async def _greet(self, channel: Channel) -> tuple[Answer, str]:
        await channel.secure(self._greeter.turns)
        hello = await read_hello(channel)
        if hello.id != self._peer.id:
            return Answer.ABSENT, "another peer of this run answered"
        channel.outbox.put(self._greeter.hello(self._peer.id))
        if mismatch := self._greeter.mismatch(hello):
            await channel.drain()  # so that the other side can say why, too
            return Answer.OTHER_VERSION, mismatch
        return Answer.WELCOME, ""

    def _is_gone_from(self, address: str) -> bool:
        answer, _ = self._answers[address]
        return address in self._proven and answer in (Answer.ABSENT, Answer.OTHER_CREDENTIALS)

    def _verdict(self) -> StreamLost:
        answers = {answer for answer, _ in self._answers.values()}
        if any(map(self._is_gone_from, self._answers)):
            loss = Loss.GONE
        elif answers & {Answer.OTHER_CREDENTIALS, Answer.OTHER_VERSION}:
            loss = Loss.REJECTED
        elif answers == {Answer.ABSENT}:
            loss = Loss.REFUSED
        else:
            loss = Loss.SILENT
        detail = ", ".join(
            f"{endpoint(address, self._peer.port)} ({words})"
            for address, (_, words) in self._answers.items()
        )
        return StreamLost(self._peer, loss, detail or "it advertises no address")


async def identify(greeter: Greeter, addresses: list[str], port: int) -> Member | str:
    """Who listens there, or why it will not have us. Raises OSError if no peer answers."""
    words = "it has no address"
    for address in addresses:
        try:
            with contextlib.closing(
                Channel(await connect(address, port), greeter.client_context)
            ) as channel:
                await channel.secure(greeter.turns)
                hello = await read_hello(channel)
            if mismatch := greeter.mismatch(hello):
                return mismatch
            member = read_introduction(hello).member
            known = tuple(dict.fromkeys((address, *member.addresses)))[:MAX_ADDRESSES]
            return replace(member, addresses=known) if port == member.port else member
        except (OSError, Malformed) as error:
            answer, words = _interpret(error)
            if answer is Answer.OTHER_CREDENTIALS:
                return words
    raise OSError(words)


def _interpret(error: OSError | Malformed) -> tuple[Answer, str]:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            Answer.OTHER_CREDENTIALS,
            "it has other credentials: it belongs to another run, or SWIMPOOL_SECRET differs",
        )
    if isinstance(error, ssl.SSLError | Malformed):
        return Answer.NONE, "what answered is not a peer"
    if isinstance(error, ConnectionRefusedError):
        return Answer.ABSENT, "refused"
    passing = isinstance(error, ConnectionError) or error.errno in _SHORTAGES
    return Answer.INTERRUPTED if passing else Answer.NONE, error.strerror or str(error)
