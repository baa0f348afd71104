"""The far end of a tunnel. It finds or starts its peer, and copies between that and ssh.

The peer outlives it, and listens for the next at a socket in a private folder. The lock on the log
there is held for as long as the peer lives.
"""

import contextlib
import fcntl
import json
import os
import shutil
import socket
import stat
import subprocess
import sys
import threading
import time
from typing import Any

from swimpool import process
from swimpool.ipc.script_messages import TUNNEL_GREETING
from swimpool.settings import VERSIONS

START_S = 100.0  # less than the client waits
POLL_S = 0.02
COPY_BYTES = 256 << 10
MAX_CAUSE_BYTES = 800


def main() -> None:
    try:
        if sys.argv[1:] == ["peer"]:
            _be_peer(json.load(sys.stdin))
        else:
            process.write_all(1, TUNNEL_GREETING + VERSIONS.encode() + b"\n")
            _copy(_connect(sys.stdin.buffer.readline()))  # nothing follows it until we answer
    except (OSError, ValueError) as error:
        sys.exit(str(error))


def _folder(order: dict[str, Any]) -> str:
    """Not in TMPDIR, which may differ at each login, or be too long for a socket's path."""
    path = f"/tmp/swimpool-tunnel-{order['name']}"
    os.makedirs(path, 0o700, exist_ok=True)
    info = os.lstat(path)
    if info.st_uid != os.geteuid() or stat.S_IMODE(info.st_mode) != 0o700:
        raise OSError(f"{path} is not a private folder of this user. Remove it.")
    return path


def _connect(line: bytes) -> socket.socket:
    order, peer = json.loads(line), None
    give_up_at = time.monotonic() + START_S
    while time.monotonic() < give_up_at:
        folder, sock = _folder(order), socket.socket(socket.AF_UNIX)
        if not sock.connect_ex(os.path.join(folder, "socket")):
            return sock
        sock.close()
        with open(os.path.join(folder, "log"), "a+b") as log:
            if peer and peer.poll() is not None:
                log.seek(max(0, log.tell() - MAX_CAUSE_BYTES))
                raise OSError(f"its peer has ended: {log.read().decode(errors='replace')}")
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                peer = peer or _start_peer(line, log.fileno())
        time.sleep(POLL_S)
    raise OSError(f"its peer does not answer. Its log is in {_folder(order)}.")


def _start_peer(order: bytes, log: int) -> "subprocess.Popen[bytes]":
    os.ftruncate(log, 0)
    command = process.python_command(__name__, "peer")
    peer = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
    )
    assert peer.stdin
    with peer.stdin:
        peer.stdin.write(order)
    return peer


def _copy(sock: socket.socket) -> None:
    """Until the peer closes its side, as it does when the client has."""

    def inwards() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, COPY_BYTES):
                sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)

    threading.Thread(target=inwards, daemon=True).start()
    with contextlib.suppress(ConnectionError):
        while data := sock.recv(COPY_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    os._exit(0)


def _be_peer(order: dict[str, Any]) -> None:
    from swimpool.discovery.allowance import worker_count
    from swimpool.script.joining import join_by_tunnel

    share = max(1, worker_count(None)[0] // order["sharers"])
    os.environ.setdefault("SWIMPOOL_MAX_WORKERS", str(share))
    os.environ.update(order["variables"])
    folder, secret = _folder(order), bytes.fromhex(order["secret"])
    join_by_tunnel(os.path.join(folder, "socket"), order["label"], order["zone"], secret)
    shutil.rmtree(folder, ignore_errors=True)
