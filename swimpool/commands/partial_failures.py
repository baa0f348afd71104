"""Notices when a part of a command fails and the whole does not, as in `module load x; run`.

The shell gives `a; b` and `a | b` the status of `b`, and commands rely on that, so it is only a
warning. Traps make bash write the statuses that nobody has tested into a file.
"""

import contextlib
import os
import re
import shlex
import signal
import tempfile

from swimpool import notices
from swimpool.text import one_line

MAX_READ_BYTES = 4096
MAX_SHOWN_CHARS = 200
_ABOUT = "a part of a command"
_HARMLESS = (0, 128 + signal.SIGPIPE)  # the second is what `| head` does to a writer
# Quoted text and `||`, in which a ; or | does not begin a part whose failure is overlooked.
_NO_JOINT = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|\|\|""")


class Parts:
    """Watches one command, if it has parts and this worker has not warned yet."""

    def __init__(self, command: str, shell: str) -> None:
        self._command = command
        self._path = ""  # of a file that exists only if something has failed
        has_parts = re.search("[;|]", _NO_JOINT.sub("", command))
        if has_parts and os.path.basename(shell) == "bash" and not notices.was_given(_ABOUT):
            self._path = os.path.join(tempfile.gettempdir(), f"swimpool-{os.urandom(16).hex()}")

    def preamble(self) -> bytes:
        """A line to put before the command."""
        if not self._path:
            return b""
        write = f'echo "${{PIPESTATUS[*]}}" >>{shlex.quote(self._path)} || :'
        traps = {  # ERR sees only the last status of a pipeline, so EXIT looks at the final one
            "ERR": write,
            "EXIT": f'case "${{PIPESTATUS[*]}}" in *[1-9]*" 0") {write}; esac',
        }
        lines = [f"trap {shlex.quote(f'{{ {do}; }} 2>/dev/null')} {on}" for on, do in traps.items()]
        return os.fsencode("; ".join(lines) + "\n")  # a syntax error quotes its whole line

    def failures(self) -> list[int]:
        """The statuses of parts that failed. Ask once, when the command has ended."""
        if not self._path:
            return []
        with contextlib.suppress(OSError, ValueError), open(self._path, "rb") as file:
            os.unlink(self._path)
            statuses = map(int, file.read(MAX_READ_BYTES).rpartition(b"\n")[0].split())
            return [status for status in statuses if status not in _HARMLESS]
        return []

    def warn(self, failures: list[int], stderr: bytes) -> None:
        """Status 1 with no message is how grep, diff and test say no, which is not a failure."""
        said = stderr.decode(errors="replace").strip().partition("\n")[0]
        if failures and (said or max(failures) > 1):
            how = f"status {max(failures)}"
            if said:
                how += f", and on stderr: {said[:MAX_SHOWN_CHARS]}"
            notices.warn(
                one_line(
                    f"a part of the command `{self._command[:MAX_SHOWN_CHARS]}` failed ({how}). "
                    "Its last part succeeded, so it counts as done, as may others like it. To "
                    "make such commands fail, join their parts with && or begin them with "
                    "`set -eo pipefail;`. If the failure does no harm, add `|| true` to that part."
                ),
                about=_ABOUT,
            )
