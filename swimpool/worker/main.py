"""Sets a worker process up, and runs it until its peer closes the socket."""

import faulthandler
import io
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial

from swimpool import process
from swimpool.ipc.worker_messages import CELLS_BYTES, NOTES_FD, NUDGE_FD, SOCKET_FD, shared_cells
from swimpool.worker.runner import Runner

LOOK_EVERY_S = 1.0


def main() -> None:
    process.is_worker = True
    process.die_with_parent()
    shared, where = sys.argv[1] == "shared", sys.argv[2]
    del sys.argv[1:]
    process.shrug_off(signal.SIGUSR1)
    if not shared:
        process.shrug_off(signal.SIGINT)  # Ctrl-C is the script's to deal with
    elif signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # an eviction must not pass for an exception
    signal.pthread_sigmask(signal.SIG_UNBLOCK, process.HELD_SIGNALS)

    for fd in (SOCKET_FD, NUDGE_FD, NOTES_FD):
        os.set_inheritable(fd, False)
    os.lseek(NOTES_FD, CELLS_BYTES, os.SEEK_SET)
    faulthandler.enable(NOTES_FD, all_threads=False)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the script may have none
        sys.stdout.reconfigure(line_buffering=True)

    for stream in (sys.stdout, sys.stderr):  # a terminal on stderr may show a bar
        if stream and process.may_show_bar(stream.fileno()):
            stream.write = partial(_erase_and_write, stream.write)  # type: ignore[method-assign]

    with socket.socket(fileno=SOCKET_FD) as sock:
        os.register_at_fork(after_in_child=sock.close)
        runner = Runner(sock, shared_cells(NOTES_FD), where)
        threading.Thread(target=_answer_nudges, args=(runner,), daemon=True).start()
        runner.serve()


def _erase_and_write(write: Callable[[str], int], text: str) -> int:
    write(process.ERASE_LINE.decode())
    return write(text)


def _answer_nudges(runner: Runner) -> None:
    nudges = select.poll()
    nudges.register(NUDGE_FD, select.POLLIN)
    while True:
        if not nudges.poll(1000 * LOOK_EVERY_S):
            runner.look()
        elif os.read(NUDGE_FD, 64):
            runner.flush()
            runner.tend()
        else:
            os._exit(1)  # the peer is dead
