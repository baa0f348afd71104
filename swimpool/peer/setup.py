"""Builds a peer's shell from the script's first message, and runs it."""

import gc
import socket

import trio

from swimpool.discovery.meeting import network_name
from swimpool.ipc.frames import MessageReader
from swimpool.ipc.script_messages import TO_PEER, TO_SCRIPT, Configure, Farewell
from swimpool.p2p.wire import Member
from swimpool.peer.link import Link
from swimpool.peer.log import Log
from swimpool.peer.modes.base import Mode
from swimpool.peer.shell import Shell
from swimpool.peer.spawning import WorkerProcess
from swimpool.peer.workers import PROCESS_LIMIT_ADVICE
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.config import Storage

YOUNG_OBJECTS = 20_000  # between collections. A seed keeps millions, and makes few cycles


def serve(me: Member, sock: socket.socket, stdout: int, first_worker: WorkerProcess | None) -> None:
    reader = MessageReader(sock)
    if (message := reader.next()) is None:
        return
    configure = TO_PEER.unpack(message)
    assert isinstance(configure, Configure)
    script = Link(sock, reader)

    def leave(parting: ExitReason, cause: str) -> None:
        script.queue(TO_SCRIPT.pack(Farewell(parting, cause)))
        script.push()

    async def run() -> None:
        log = Log()
        try:
            mode = _choose_mode(me, configure, stdout, log)
        except (OSError, ValueError) as error:  # it cannot listen, or the secret is bad
            leave(ExitReason.DISMISSED, str(error))
            return
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        gc.enable()
        await Shell(mode, configure.allowance, script, log).run(first_worker)

    try:
        trio.run(run)
    except Exception as error:
        leave(ExitReason.EVICTED, _cause_of_crash(error))
        raise


def _choose_mode(me: Member, configure: Configure, stdout: int, log: Log) -> Mode:
    """The imports are late, so that a private peer does not load the network stack."""
    if not (sharing := configure.sharing):
        return Mode(me, configure.config(Storage.NONE))
    if sharing.zone:
        from swimpool.peer.modes.remote import RemoteMode

        return RemoteMode(me, configure, sharing, log)
    if name := network_name(sharing.run):
        from swimpool.peer.modes.network import NetworkMode

        return NetworkMode(me, configure, sharing, name, log)
    from swimpool.peer.modes.directory import DirectoryMode

    return DirectoryMode(me, configure, sharing, stdout, log)


def _cause_of_crash(error: BaseException) -> str:
    """The first error, without what trio has wrapped around it."""
    while isinstance(error, BaseExceptionGroup | trio.TrioInternalError):
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        if inner is None:
            break
        error = inner
    advice = PROCESS_LIMIT_ADVICE * ("can't start new thread" in str(error))
    return f"this peer has crashed with {type(error).__name__}: {error}.{advice}"
