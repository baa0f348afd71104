"""Builds a peer's shell from the script's first message, and runs it."""

import gc
import socket

import trio

from swimpool.frames import MessageReader, send_messages
from swimpool.p2p.wire import Member
from swimpool.peer.lanes import Log
from swimpool.peer.link import Link
from swimpool.peer.protocol import TO_PEER, TO_SCRIPT, Configure, Farewell
from swimpool.peer.shell import Shell
from swimpool.peer.spawning import WorkerProcess
from swimpool.stealing.config import Storage
from swimpool.stealing.terms import Parting


def serve(me: Member, sock: socket.socket, stdout: int, first_worker: WorkerProcess | None) -> None:
    reader = MessageReader(sock)

    async def run(me: Member, configure: Configure) -> None:
        config, outside = configure.config(Storage.NONE), None
        try:
            log = Log()
            if configure.sharing:
                from swimpool.peer.outside import Outside

                outside = Outside(me, configure, configure.sharing, stdout, log)
                me, config = outside.me, outside.config
        except (OSError, ValueError, RuntimeError) as error:  # the last is a thread's refusal
            send_messages(sock, [TO_SCRIPT.pack(Farewell(Parting.DISMISSED, str(error)))])
            return
        gc.freeze()
        gc.enable()
        shell = Shell(me, config, configure.allowance, Link(sock, reader), log, outside)
        await shell.run(first_worker)

    if (message := reader.next()) is not None:
        configure = TO_PEER.unpack(message)
        assert isinstance(configure, Configure)
        trio.run(run, me, configure)
