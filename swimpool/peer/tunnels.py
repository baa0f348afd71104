"""The client's end of its tunnels: one ssh for each, started again whenever calls need it."""

import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import IO

import trio

from swimpool.ipc.frames import socket_pair
from swimpool.ipc.script_messages import TUNNEL_GREETING, OpenTunnels, Tunnel, TunnelState
from swimpool.peer.link import Link
from swimpool.peer.router import Router
from swimpool.settings import VERSIONS
from swimpool.text import printable

MAX_LOGINS = 10  # at once; sshd's default MaxStartups, beyond which it drops newcomers
LOGIN_S = 120.0  # with the setup
TOGETHER_S = 5.0
PAUSE_S = (0.25, 30.0)  # before a tunnel is opened again, at first and at last
MAX_BANNER_BYTES = 64 << 10
MAX_ERROR_BYTES = 1000


class Tunnels:
    def __init__(
        self,
        nursery: trio.Nursery,
        router: Router,
        has_calls: Callable[[], bool],
        say: Callable[[str], None],
    ) -> None:
        self._nursery = nursery
        self._router = router
        self._has_calls = has_calls
        self._say = say
        self._logins = trio.CapacityLimiter(MAX_LOGINS)
        self._logging_in = 0
        self._tasks: dict[str, trio.CancelScope] = {}
        self._closing = False
        self.states: dict[str, TunnelState] = {}

    def open(self, request: OpenTunnels) -> None:
        """Those that are open stay as they are, and the others are tried at once."""
        for name in self._tasks.keys() & request.given_up:
            self._tasks.pop(name).cancel()
            del self.states[name]
        for tunnel in request.tunnels:
            if (name := tunnel.name) in self.states and self.states[name].is_open:
                continue
            if name in self._tasks:
                self._tasks[name].cancel()
            self.states[name] = TunnelState(name, tunnel.host)
            self._tasks[name] = trio.CancelScope()
            self._nursery.start_soon(self._keep_open, tunnel, self._tasks[name])

    def begin_closing(self) -> None:
        self._closing = True

    async def _keep_open(self, tunnel: Tunnel, scope: trio.CancelScope) -> None:
        pause_s = PAUSE_S[0]
        with scope:
            while not self._closing:
                began, before = trio.current_time(), self.states[tunnel.name]
                trouble = await self._use(tunnel)
                was_open = self.states[tunnel.name].is_open
                self.states[tunnel.name] = replace(before, is_open=False, trouble=trouble)
                if was_open and self._has_calls() and not self._closing:
                    self._say(f"the tunnel to {tunnel.host} was dropped, and is opened again")
                lasted = was_open and trio.current_time() > began + PAUSE_S[1]
                pause_s = PAUSE_S[0] if lasted else min(2 * pause_s, PAUSE_S[1])
                await trio.sleep(pause_s)
                while not self._has_calls():  # or it would start an idle peer again and again
                    await trio.sleep(PAUSE_S[0])

    async def _use(self, tunnel: Tunnel) -> str:
        """Opens it once. Returns why it has closed."""

        def on_open() -> None:
            self.states[tunnel.name] = TunnelState(tunnel.name, tunnel.host, is_open=True)

        try:
            with contextlib.ExitStack() as stack:
                errors = stack.enter_context(tempfile.TemporaryFile())
                sock = await self._log_in(tunnel, errors, stack)
                if sock:
                    await self._await_others()
                    await self._router.serve(Link(sock), on_open)
                return await _last_words(errors) or "the connection was closed"
        except trio.TooSlowError:
            return f"there was no answer within {LOGIN_S:g} s"
        except OSError as error:
            return str(error)

    async def _log_in(
        self, tunnel: Tunnel, errors: IO[bytes], stack: contextlib.ExitStack
    ) -> socket.socket | None:
        """Returns None if ssh ends first."""
        self._logging_in += 1
        try:
            async with self._logins:
                ours, theirs = socket_pair()
                stack.enter_context(ours)
                with theirs:  # In a session of its own, so that it never asks at our terminal.
                    ssh = subprocess.Popen(
                        tunnel.command,
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        stderr=errors,
                        start_new_session=True,
                    )
                stack.callback(ssh.kill)
                with trio.fail_after(LOGIN_S), contextlib.suppress(ConnectionError):
                    return ours if await _greet(ours, tunnel) else None
                return None
        finally:
            self._logging_in -= 1

    async def _await_others(self) -> None:
        """Or the first peer would be given calls whose results the next is about to bring."""
        with trio.move_on_after(TOGETHER_S):
            while self._logging_in:
                await trio.sleep(PAUSE_S[0] / 10)


async def _greet(sock: socket.socket, tunnel: Tunnel) -> bool:
    """Returns whether the peer has begun to speak. Whatever a login prints before is skipped."""
    sock.sendall(tunnel.script)
    heard = b""
    while b"\n" not in (rest := heard.partition(TUNNEL_GREETING)[2]):
        await trio.lowlevel.wait_readable(sock)
        if not (data := sock.recv(MAX_BANNER_BYTES)):
            return False
        heard = heard[-MAX_BANNER_BYTES:] + data
    if (versions := rest.decode(errors="replace").strip()) != VERSIONS:
        raise OSError(
            f"it has {printable(versions)}, but this script has {VERSIONS}. Install the same "
            "there, and name that Python with python=."
        )
    sock.sendall(tunnel.order)
    await trio.lowlevel.wait_readable(sock)
    return bool(sock.recv(1, socket.MSG_PEEK))


async def _last_words(errors: IO[bytes]) -> str:
    await trio.sleep(PAUSE_S[0])  # ssh may close its output before it says why
    size = os.fstat(errors.fileno()).st_size
    data = os.pread(errors.fileno(), MAX_ERROR_BYTES, max(0, size - MAX_ERROR_BYTES))
    return printable(" ".join(data.decode(errors="replace").split()))
