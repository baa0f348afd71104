"""Real elements for tests: each is a script in a session of its own, as under a scheduler."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil

from swimpool.discovery.rendezvous import read_lease
from swimpool.stealing.claims import Launch
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.ledger_reader import LedgerReader
from swimpool.store.terms import Terms

PATIENCE_S = 300  # beside a test with 32 peers, another gets a twentieth of a CPU
PRELUDE = "import os, signal, sys, time\nimport swimpool\nfrom probe import *\n"


class Note(NamedTuple):
    element: int  # its pid
    time: float
    what: str


def wait_for(condition, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what or condition}"
        time.sleep(0.02)
    return value


def _heed_signals():
    """The tests may run under nohup, or in a shell's background, which ignore these.

    A child inherits SIG_IGN, but not a handler. A `preexec_fn` would cost a full fork of pytest.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


_heed_signals()


class Element:
    def __init__(self, command, folder, number, environment, cwd):
        self._out = folder / f"element-{number}.out"
        self._err = folder / f"element-{number}.err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def term(self):
        """The last in which it took office, or 0."""
        return max(map(int, re.findall(r"is the seed \(term (\d+)\)", self.err)), default=0)

    def says(self, text):
        wait_for(lambda: text in self.err, f"{text!r} on stderr")
        return self

    def joined(self):
        return self.says(" works with ")

    def signal(self, number):
        """To the whole group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def wait(self):
        wait_for(lambda: not self.alive, "an element to exit")
        return self.process.returncode

    def processes(self):
        """All that live in its session."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.pid and process.status() != "zombie":
                    found.append(process)
        return found


class Farm:
    def __init__(self, folder):
        self.folder = folder
        self.run = folder / "run"
        self.elements = []
        shutil.copy(Path(__file__).with_name("probe.py"), folder)

    def write(self, text, name="sweep.py", prelude=PRELUDE):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(prelude + textwrap.dedent(text))
        return path

    def spawn(self, *command, cwd=None, **variables):
        """Starts any command. A variable that is None is unset."""
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
        environment = {name: str(value) for name, value in environment.items() if value is not None}
        number = len(self.elements)
        command = [str(word) for word in command]
        self.elements.append(Element(command, self.folder, number, environment, cwd or self.folder))
        return self.elements[-1]

    def start(self, *arguments, script="sweep.py", under=(), **variables):
        """Starts a one-worker peer of the run, with a hash seed of its own."""
        defaults = {
            "SWIMPOOL_RUN": self.run,
            "SWIMPOOL_MAX_WORKERS": 1,
            "PYTHONHASHSEED": len(self.elements) + 1,
        }
        return self.spawn(*under, sys.executable, script, *arguments, **{**defaults, **variables})

    def start_many(self, count, **variables):
        """Returns when all have joined."""
        return [peer.joined() for peer in [self.start(**variables) for _ in range(count)]]

    def command(self, *arguments, **variables):
        """Starts the `swimpool` command."""
        return self.spawn(Path(sys.executable).with_name("swimpool"), *arguments, **variables)

    def seed(self, after=0):
        """Waits for a live element that took office after that term."""

        def newest():
            best = max(self.elements, key=lambda element: element.term * element.alive)
            return best if best.alive and best.term > after else None

        return wait_for(newest, f"a seed after term {after}")

    def open(self, gate):
        (self.folder / f"{gate}.gate").touch()

    def close(self, gate):
        (self.folder / f"{gate}.gate").unlink()

    def notes(self, log="calls"):
        path = self.folder / f"{log}.log"
        lines = path.read_text().splitlines() if path.exists() else []
        fields = (line.split(" ", 2) for line in lines)
        return [Note(int(element), float(at), what) for element, at, what in fields]

    def wait_for_notes(self, count, log="calls"):
        wait_for(lambda: len(self.notes(log)) >= count, f"{count} lines in {log}.log")
        return self.notes(log)

    def runs(self, log="calls"):
        """How often each thing was noted."""
        return Counter(note.what for note in self.notes(log))

    def ledger(self, say=lambda _: None):
        """As the next seed of the latest launch would read it."""
        directory = RunDirectory(str(self.run), Files(say))
        terms = Terms(directory)
        launch = terms.read_or_guess(terms.refresh(), Launch("", True, "", (), ())).launch
        return LedgerReader(directory, terms, launch, launch.id, terms.highest).read()[0]

    def wait_until_synced(self):
        """Waits until the ledger stays as it is through three renewals of the seed's lease."""
        directory = RunDirectory(str(self.run), Files(print))
        terms = Terms(directory)
        claim = terms.read(terms.refresh())
        renewals = set()
        size = None

        def has_settled():
            nonlocal size
            if size != (size := os.path.getsize(terms.path(claim.term))):
                renewals.clear()
            renewals.add(read_lease(directory, claim.seed.id))
            return len(renewals) > 3

        wait_for(has_settled, "the ledger to settle")

    def finish(self, elements=None):
        """Waits for the elements (by default those alive) to exit with 0. Returns the output."""
        elements = elements or [element for element in self.elements if element.alive]
        assert [element.wait() for element in elements] == [0] * len(elements)
        return (self.run / "stdout").read_text()

    def clean_up(self):
        for number, element in enumerate(self.elements):  # pytest shows this if the test failed
            print(f"--- element {number}, pid {element.pid}, status {element.process.poll()}")
            print(element.err[-3000:])
        self.kill_all()

    def kill_all(self):
        for element in self.elements:
            for process in element.processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            element.process.wait()
