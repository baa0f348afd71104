"""Ways to give a command: in this process, which is quick, and in a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import sys
import termios
from pathlib import Path

from click.testing import CliRunner

from swimpool.cli import main
from tests.farm import wait_for

SWIMPOOL = Path(sys.executable).with_name("swimpool")
READERS = ("status", "wait", "output", "failures", "results", "report", "stop")


def ask(*words, **variables):
    return CliRunner().invoke(main, list(map(str, words)), env=variables, catch_exceptions=False)


def ask_json(*words):
    return json.loads(ask(*words, "--json").stdout)


def status_when(condition, *words):
    def look():
        found = ask_json("status", *words)
        return found if condition(found) else None

    return wait_for(look, "the status to come about")


def plain(text):
    """Without what colours it and moves the cursor."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text).replace("\r", "")


class Terminal:
    """A command whose input, output and errors are a real terminal."""

    def __init__(self, farm, *words, columns=100, lines=30, **variables):
        self._master, self._slave = pty.openpty()
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        self._raw = bytearray()
        attach = f'exec "$@" <>{os.ttyname(self._slave)} >&0 2>&0'
        unset = dict.fromkeys(["COLUMNS", "LINES", "NO_COLOR"])
        variables = unset | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"} | variables
        self.command = farm.spawn("bash", "-c", attach, "bash", SWIMPOOL, *words, **variables)

    @property
    def raw(self):
        with contextlib.suppress(OSError):
            while select.select([self._master], [], [], 0)[0]:
                self._raw += os.read(self._master, 65536)
        return self._raw.decode(errors="replace")

    def shows(self, text):
        wait_for(lambda: text in plain(self.raw), f"{text!r} on the screen")
        return self

    def press(self, keys):
        os.write(self._master, keys)

    def finish(self):
        """Returns the exit status, and all that was written."""
        wait_for(lambda: (self.raw, not self.command.alive)[1], "the command to end")
        raw = self.raw
        os.close(self._master)
        os.close(self._slave)
        return self.command.wait(), raw
