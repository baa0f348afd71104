"""How much the transport holds, and how long it waits."""

import contextlib
import resource

import trio

from swimpool.p2p.record import record
from swimpool.p2p.wire import MAX_FRAME_BYTES

WANTED_FILES = 10240  # the most that macOS grants
TIMEOUT_STEPS = 10


@record
class Limits:
    streams: int = WANTED_FILES // 2  # beyond it, the least recently used is closed gracefully
    outbound_streams: int = 64  # likewise, among those that this peer dialed
    closing_streams: int = WANTED_FILES // 8  # beyond it, the oldest is dropped
    handshakes: int = WANTED_FILES // 10  # unauthenticated connections; more wait in the kernel
    dials: int = WANTED_FILES // 32  # peers being dialed; more wait for their turn
    peers: int = 1 << 16  # with a stream or a dial, and with remembered addresses
    queued_bytes: int = MAX_FRAME_BYTES + (512 << 20)  # for one peer
    handshake_s: float = 10.0  # generous, since the other host may be overloaded
    stall_s: float = 1.0  # a handshake that is stalled this long may lose its place to a new one
    stagger_s: float = 0.15  # the head start of one address over the next


def claim_limits(reserved_files: int = 0) -> Limits:
    """Raise this process's limit on open files, and share out those that are not reserved."""
    files, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_FILES + reserved_files
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if files == resource.RLIM_INFINITY or files >= wanted:
        files = wanted
    else:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            files = wanted
    files = max(files - reserved_files, files // 8)  # a peer with no streams could not take part
    return Limits(
        streams=files // 2,
        closing_streams=files // 8,
        handshakes=files // 10,
        dials=max(1, files // 32),
    )


async def cancel_after(awake_s: float, scope: trio.CancelScope) -> None:
    """Cancel `scope` after a time that is counted in steps. A suspension uses up only one step."""
    for _ in range(TIMEOUT_STEPS):
        await trio.sleep(awake_s / TIMEOUT_STEPS)
    scope.cancel()
