"""Plain non-blocking sockets: binding them, connecting them and their options."""

import contextlib
import errno
import fcntl
import functools
import os
import socket
import sys
import termios
from collections.abc import Sequence
from typing import Any

import trio

from swimpool.p2p.record import record

BIND_ATTEMPTS = 64
BACKLOG = 4096
UDP_BUFFER_BYTES = 2 << 20
HALF_DEAD_S = 60  # also how long a reader may leave a full buffer untouched

_SO_NWRITE = 0x1024  # macOS
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": HALF_DEAD_S // 2,
    "TCP_KEEPALIVE": HALF_DEAD_S // 2,  # the same, on macOS
    "TCP_KEEPINTVL": HALF_DEAD_S // 12,
    "TCP_KEEPCNT": 6,
    "TCP_USER_TIMEOUT": HALF_DEAD_S * 1000,
}


@record
class Sockets:
    """Where a peer listens. `Transport.run` closes them when it ends."""

    port: int
    tcp: tuple[socket.socket, ...]
    udp: tuple[socket.socket, ...]

    def close(self) -> None:
        for sock in self.tcp + self.udp:
            sock.close()


def listen(bind_addresses: Sequence[str], port: int = 0) -> Sockets:
    """Bind TCP and UDP to one port number at each address, or on every interface if none."""
    addresses = list(dict.fromkeys(bind_addresses))
    if not addresses:
        addresses = ["0.0.0.0", "::"] if _has_ipv6() else ["0.0.0.0"]
    for _ in range(0 if port else BIND_ATTEMPTS - 1):
        try:
            return _bind_all(addresses, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return _bind_all(addresses, port)


def _has_ipv6() -> bool:
    try:
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as sock:
            sock.bind(("::1", 0))
    except OSError:
        return False
    return True


def _bind_all(addresses: list[str], port: int) -> Sockets:
    tcp, udp = [], []
    with contextlib.ExitStack() as opened:
        for address in addresses:
            try:
                tcp.append(opened.enter_context(_bind(address, port, socket.SOCK_STREAM)))
                port = tcp[-1].getsockname()[1]
                udp.append(opened.enter_context(_bind(address, port, socket.SOCK_DGRAM)))
            except OSError as error:
                advice = (
                    "Give each peer on a host its own port in SWIMPOOL_BIND, or none"
                    if error.errno == errno.EADDRINUSE
                    else "SWIMPOOL_BIND picks an interface of this host"
                )
                raise OSError(
                    error.errno,
                    f"cannot listen on {endpoint(address, port) if port else address}: "
                    f"{error.strerror}. {advice}",
                ) from None
        opened.pop_all()
    return Sockets(port, tuple(tcp), tuple(udp))


def _bind(address: str, port: int, kind: socket.SocketKind) -> socket.socket:
    family, where = socket_address(address, port)
    sock = socket.socket(family, kind)
    try:
        sock.setblocking(False)
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        if kind == socket.SOCK_STREAM:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(where)
            sock.listen(BACKLOG)
        else:
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
            sock.bind(where)
    except OSError:
        sock.close()
        raise
    return sock


@functools.lru_cache(maxsize=4096)
def socket_address(address: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """Never a name lookup, which would block."""
    if 0 <= port <= 0xFFFF:
        with contextlib.suppress(OSError, ValueError):
            found = socket.getaddrinfo(address.encode(), port, flags=socket.AI_NUMERICHOST)
            return found[0][0], found[0][4]
    raise OSError(errno.EINVAL, "not an IP address and port")


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


async def connect(address: str, port: int) -> socket.socket:
    family, where = socket_address(address, port)
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        code = sock.connect_ex(where)
        if code == errno.EINPROGRESS:
            await trio.lowlevel.wait_writable(sock)
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock


def tune(sock: socket.socket) -> None:
    """Make a connection non-blocking and prompt, and make it end if the other host vanishes."""
    sock.setblocking(False)
    with contextlib.suppress(OSError):  # it may have been reset already
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def unacknowledged_bytes(sock: socket.socket) -> int:
    """What the kernel has taken, but would throw away if the connection were reset now."""
    try:
        if sys.platform == "darwin":
            return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
        return int.from_bytes(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0
