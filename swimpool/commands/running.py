"""Runs one command, in a worker."""

import os
import selectors
import shutil
import signal
import subprocess
import time

from swimpool import process
from swimpool.capture.errors import BulkyError
from swimpool.commands.parsing import as_bytes
from swimpool.commands.partial_failures import Parts
from swimpool.process_tree import kill_family

MAX_STDOUT_BYTES = 16 << 20
STDERR_TAIL_BYTES = 4 << 10
READ_BYTES = 64 << 10
LINGER_S = 5.0  # between looks at whether only a background process is left
EVICTION_GRACE_S = 2.0  # a scheduler may signal the command a moment before its worker

_EVICTING = (*process.EVICTION_SIGNALS, signal.SIGKILL)


class CommandFailed(BulkyError):
    """`status` is negative for a signal, and None if the command did not run to its end."""

    def __init__(self, how: str, status: int | None, stdout: bytes, stderr: bytes) -> None:
        super().__init__(how, status, stdout, stderr)
        self.how = how
        self.status = status
        self.stdout = stdout
        self.stderr = stderr  # its tail

    def __str__(self) -> str:
        last = self.stderr.decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([self.how, *last])


def sh(folder: str | None, command: str) -> bytes:
    """Returns its stdout. Its stderr is passed on as it comes."""
    shell = shutil.which("bash") or "/bin/sh"
    parts = Parts(command, shell)
    try:
        child = subprocess.Popen(
            [os.path.basename(shell), "-c", "--", parts.preamble() + as_bytes(command)],
            executable=shell,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise CommandFailed(f"could not be started: {error}", None, b"", b"") from None
    with child:
        stdout, stderr = _collect(child, command)
    status, failures = child.returncode, parts.failures()
    if status == 0:
        parts.warn(failures, stderr)
        return stdout
    if -status in _EVICTING or status - 128 in _EVICTING:
        time.sleep(EVICTION_GRACE_S)
    how = f"exited with status {status}"
    if status < 0:
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    failure = CommandFailed(how, status, stdout, stderr)
    if len((tail := stderr.decode(errors="replace").strip()).splitlines()) > 1:
        failure.add_note(f"The end of its stderr:\n{tail}")
    raise failure


def _collect(child: "subprocess.Popen[bytes]", command: str) -> tuple[bytes, bytes]:
    assert child.stdout and child.stderr
    stdout, stderr, explained = bytearray(), b"", False
    with selectors.DefaultSelector() as pipes:
        pipes.register(child.stdout, selectors.EVENT_READ)
        pipes.register(child.stderr, selectors.EVENT_READ)
        while pipes.get_map():
            ready = pipes.select(LINGER_S)
            if not ready and not explained and child.poll() is not None:
                explained = True
                process.say(f"waiting for what {command[:200]!r} has left in the background")
            for key, _ in ready:
                if not (data := os.read(key.fd, READ_BYTES)):
                    pipes.unregister(key.fileobj)
                elif key.fileobj is child.stdout:
                    stdout += data
                else:
                    process.write_all(2, data)
                    stderr = (stderr + data)[-STDERR_TAIL_BYTES:]
            if len(stdout) > MAX_STDOUT_BYTES:
                kill_family(child.pid)
                how = (
                    f"printed more than {MAX_STDOUT_BYTES >> 20} MiB, and was ended. Send its "
                    "output to a file, with >"
                )
                raise CommandFailed(how, None, b"", stderr)
    if stderr and not stderr.endswith(b"\n"):
        process.write_all(2, b"\n")  # or it would wait for another command to end the line
    return bytes(stdout), stderr
