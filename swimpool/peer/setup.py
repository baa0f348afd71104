"""Builds a peer's shell from the script's first message, and runs it."""

import gc
import socket

import trio

from swimpool.ipc.frames import MessageReader
from swimpool.ipc.script_messages import TO_PEER, TO_SCRIPT, Configure, Farewell
from swimpool.p2p.wire import Member
from swimpool.peer.link import Link
from swimpool.peer.log import Log
from swimpool.peer.shell import Shell
from swimpool.peer.spawning import WorkerProcess
from swimpool.peer.workers import PROCESS_LIMIT_ADVICE
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.config import Storage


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

    async def run(me: Member, configure: Configure) -> None:
        config, outside, log = configure.config(Storage.NONE), None, Log()
        if configure.sharing:
            from swimpool.peer.modes.shared import Outside

            try:
                outside = Outside(me, configure, configure.sharing, stdout, log)
            except (OSError, ValueError) as error:
                leave(ExitReason.DISMISSED, str(error))
                return
            me, config = outside.me, outside.config
        gc.freeze()
        gc.enable()
        await Shell(me, config, configure.allowance, script, log, outside).run(first_worker)

    try:
        trio.run(run, me, configure)
    except Exception as error:
        leave(ExitReason.EVICTED, _cause_of_crash(error))
        raise


def _cause_of_crash(error: BaseException) -> str:
    """The first error, without what trio has wrapped around it."""
    while isinstance(error, BaseExceptionGroup | trio.TrioInternalError):
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        if inner is None:
            break
        error = inner
    advice = PROCESS_LIMIT_ADVICE * ("can't start new thread" in str(error))
    return f"this peer has crashed with {type(error).__name__}: {error}.{advice}"
