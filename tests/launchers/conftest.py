import contextlib
import fcntl
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from swimpool.launchers import registry
from swimpool.store import submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from tests.farm import wait_for

COMMANDS = {
    "lsf": ("bsub", "bjobs", "bkill"),
    "pbs": ("qsub", "qstat", "qdel"),
    "torque": ("qsub", "qstat", "qdel"),
    "hpcpack": ("job", "task"),
    "scyld": ("beomap", "bpsh"),
    "flux": ("flux",),
}
GUIDE = Path(__file__).parents[2] / "docs" / "launching.md"
SQUARES = """
def square(x):
    note(x)
    hold("calls")
    return x * x

note(os.environ["_SWIMPOOL_LABEL"], "elements")
with swimpool.Pool() as pool:
    note("", "seeds")
    print("before")
    print(sum(pool.map(square, range(20))))
"""
OUTPUT = "before\n2470\n"


class Cluster:
    """A login node: the farm's folder, and whichever scheduler is on the PATH."""

    def __init__(self, farm, monkeypatch):
        self.farm = farm
        self.desk = farm.folder / "scheduler"
        self.desk.mkdir()
        self._monkeypatch = monkeypatch
        monkeypatch.setenv("PATH", f"{self.desk}:{os.environ['PATH']}")

    def install(self, scheduler):
        """Puts its stand-in on the PATH, if it has one."""
        standin = Path(__file__).with_name("standin.py")
        for name in COMMANDS.get(scheduler, ()):
            words = [sys.executable, "-SI", str(standin), str(self.desk), scheduler, name]
            self.program(name, f'exec {shlex.join(words)} "$@"')
        if scheduler == "flux":
            self._install_the_guides_example()
        return self

    def jobs(self):
        """The stand-in's, which it rewrites under this lock."""
        with (self.desk / "jobs").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return list(json.load(file).values())

    def program(self, name, text):
        (self.desk / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.desk / name).chmod(0o755)

    def _install_the_guides_example(self):
        section = GUIDE.read_text().partition("## Writing a launcher")[2]
        code, toml = (
            re.search(rf"(?s)```{kind}\n(.*?)```", section)[1] for kind in ("python", "toml")
        )
        (self.desk / "swimpool_flux.py").write_text(code)
        info = self.desk / "swimpool_flux-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: swimpool-flux\nVersion: 1\n")
        points = toml.replace("project.entry-points.", "").replace('"', "")
        (info / "entry_points.txt").write_text(points)
        self._monkeypatch.setenv("PYTHONPATH", str(self.desk))
        self._monkeypatch.syspath_prepend(self.desk)

    def start(self, *arguments, **variables):
        return self.farm.command("launch", *arguments, **variables)

    def launch(self, *arguments, **variables):
        """Returns the run directory that it printed."""
        command = self.start(*arguments, **variables)
        assert command.wait() == 0, command.err
        assert not command.processes(), "nothing may be left on the login node"
        return directory_at(command.out.removesuffix("\n"))

    def attempts(self):
        path = self.desk / "attempts"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    def clean_up(self):
        for log in sorted(self.farm.folder.glob("**/logs/*"))[:12]:
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-2000:]}")
        # Elements are not our children, but only they work in this test's folder.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                inside = Path(process.cwd()).is_relative_to(self.farm.folder)
                if inside and process.pid != os.getpid():
                    process.kill()


def directory_at(path):
    return RunDirectory(str(path), Files(print))


def state(directory):
    """Pending and running elements, according to the scheduler."""
    states = [
        registry.load(record.launcher).state(record.array, record.job)
        for record in submissions.read(directory)
    ]
    return tuple(map(sum, zip(*states, strict=True)))


def wait_for_state(directory, wanted):
    """Asks seldom, since each question starts a program."""
    wait_for(lambda: state(directory) == wanted or time.sleep(0.3), f"the state {wanted}")


def output_of(directory):
    path = Path(directory.stdout)
    wait_for(path.exists, "the run to finish")
    return path.read_text()


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


@pytest.fixture
def cluster(farm, monkeypatch):
    cluster = Cluster(farm, monkeypatch)
    yield cluster
    cluster.clean_up()
