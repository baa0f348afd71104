"""Runs one command, in a worker."""

import functools
import os
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable

from swimpool import long_calls, notices, process
from swimpool.capture.errors import BulkyError
from swimpool.commands.parsing import as_bytes
from swimpool.commands.partial_failures import Parts
from swimpool.process_tree import kill_family

WORKDIR_VARIABLE = "SWIMPOOL_WORKDIR"
# An empty value would turn a script's `rm -r $SWIMPOOL_WORKDIR/*` on the root folder.
NO_WORKDIR = f"/dev/null/name-{WORKDIR_VARIABLE}-in-the-command-to-get-one"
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


def all_use_workdir(commands: Iterable[str]) -> bool:
    return all(WORKDIR_VARIABLE in command for command in commands)


def sh(folder: str | None, command: str) -> bytes:
    """Returns its stdout. Its stderr is passed on as it comes."""
    shell = _find_shell(os.environ.get("PATH"))
    parts = Parts(command, shell)
    os.putenv(WORKDIR_VARIABLE, _workdir_for(command))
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
        give_up_at = time.monotonic() + EVICTION_GRACE_S
        while time.monotonic() < give_up_at and not long_calls.current.is_warned:
            time.sleep(0.01)
    how = f"exited with status {status}"
    if status < 0:
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    failure = CommandFailed(how, status, stdout, stderr)
    if len((tail := stderr.decode(errors="replace").strip()).splitlines()) > 1:
        failure.add_note(f"The end of its stderr:\n{tail}")
    raise failure


@functools.lru_cache(1)
def _find_shell(path: str | None) -> str:
    return shutil.which("bash", path=path) or "/bin/sh"


def _workdir_for(command: str) -> str:
    if not all_use_workdir([command]):  # one for every command would burden a shared disk
        return NO_WORKDIR
    if os.listdir(workdir := long_calls.current.workdir()):
        notices.warn(
            "a command goes on from the files in its workdir, and its output is only what this "
            "attempt prints. If it prints results as it goes, append them to a file there, and "
            "`cat` that at the end."
        )
    return workdir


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
