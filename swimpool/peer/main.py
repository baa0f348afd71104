"""Sets a peer process up, as its script tells it."""

import gc
import os
import socket
import sys

import trio

from swimpool import process
from swimpool.frames import MessageReader, send_messages
from swimpool.p2p.wire import PEER_ID_BYTES, Member
from swimpool.peer.lanes import Log
from swimpool.peer.link import Link
from swimpool.peer.protocol import TO_PEER, TO_SCRIPT, Configure, Farewell
from swimpool.peer.shell import Shell
from swimpool.stealing.config import Storage
from swimpool.stealing.terms import Parting

FREE_MEMORY_BYTES = 64 << 20  # twice what it holds of results that are not safe


def main() -> None:
    """The arguments are the descriptors of the script's socket and, if shared, of its stdout."""
    fds = [int(argument) for argument in sys.argv[1:]]
    for fd in fds:
        os.set_inheritable(fd, False)
    process.adopt_orphans()
    process.keep_free_memory(FREE_MEMORY_BYTES)
    sock = socket.socket(fileno=fds[0])
    reader = MessageReader(sock)
    if (message := reader.next()) is not None:
        configure = TO_PEER.unpack(message)
        assert isinstance(configure, Configure)
        trio.run(_run, configure, sock, reader, fds[-1])


async def _run(
    configure: Configure, sock: socket.socket, reader: MessageReader, stdout: int
) -> None:
    me, log = Member(os.urandom(PEER_ID_BYTES), socket.gethostname(), "", (), 0), Log()
    config, outside = configure.config(Storage.NONE), None
    if configure.sharing:
        from swimpool.peer.outside import Outside

        try:
            outside = Outside(me, configure, configure.sharing, stdout, log)
        except (OSError, ValueError) as error:
            send_messages(sock, [TO_SCRIPT.pack(Farewell(Parting.DISMISSED, str(error)))])
            return
        me, config = outside.me, outside.config
    gc.freeze()
    await Shell(me, config, configure.allowance, Link(sock, reader), log, outside).run()
