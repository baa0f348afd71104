"""Runs the body of a test inside rigs.

    @in_rig("sharedfs", "hosts", RIG_HOSTS="4")
    def test_something(tmp_path): ...

Outside the rigs such a test is replaced by one that starts them, with a second pytest inside for
this test alone. Its fixtures run only in there.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
RIGS = sorted({script.stem for script in FOLDER.glob("*.sh")} - {"common", "install"})
START_AND_STOP_S = 180  # what the rigs may take, beyond the test's own timeout
# Only the innermost rig knows a folder that its user can write to.
IN_SCRATCH = 'HYPOTHESIS_STORAGE_DIRECTORY="$RIG_DIR/hypothesis" exec "$@" --basetemp "$RIG_DIR/t"'


def in_rig(*names, **settings):
    """Mark a test to run inside these rigs, the outermost first, with these variables set."""
    if not names or not set(names) <= set(RIGS):
        raise ValueError(f"in_rig takes one or more of {', '.join(RIGS)}, not {names}")
    return pytest.mark.rig(*names, **settings)


def rigs_around():
    """The rigs that this process is in."""
    return os.environ.get("RIG_INSIDE", "").split()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for position, item in enumerate(items):
        mark = item.get_closest_marker("rig")
        if mark and not set(mark.args) <= set(rigs_around()):
            items[position] = RigRun.from_parent(item.parent, name=item.name, test=item, mark=mark)


class RigRun(pytest.Item):
    def __init__(self, *, test, mark, **arguments):
        super().__init__(**arguments)
        self.test = test
        self.scripts = [str(FOLDER / f"{name}.sh") for name in mark.args]
        self.settings = {name: str(value) for name, value in mark.kwargs.items()}
        self.add_marker("rig")
        self.add_marker(pytest.mark.timeout(0))  # the pytest inside keeps the time

    def reportinfo(self):
        return self.test.reportinfo()

    def runtest(self):
        if os.geteuid() != 0:
            fail("Rigs need root, to install packages and make namespaces: sudo make test-rigs")
        for script in self.scripts:
            install = subprocess.run([script, "--install"], capture_output=True, text=True)
            if install.returncode:
                fail(f"{script} could not install what it needs:\n{install.stderr}")
        status, output = self.run_inside()
        # A test that was skipped in there has status 0 too.
        if status or not re.search(r"(?m)^1 passed\b", output):
            fail(f"The test did not pass inside the rig (status {status}):\n{output}")
        print(output)

    def run_inside(self):
        test = f"{self.path}::{self.nodeid.partition('::')[2]}"
        inner = [sys.executable, "-m", "pytest", test, "-m", "rig", "-q", "-rP", "--color=no"]
        inner += ["-p", "no:cacheprovider", "-p", "no:xdist"]
        with subprocess.Popen(
            [*self.scripts, "sh", "-c", IN_SCRATCH, "sh", *inner],
            cwd=self.config.rootpath,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as rig:
            try:
                output = rig.communicate(timeout=self.limit_s())[0]
            except subprocess.TimeoutExpired:
                rig.terminate()
                output = f"{rig.communicate()[0]}\nThe rig was stopped after {self.limit_s()} s."
            finally:
                rig.terminate()
        return rig.returncode, output

    def limit_s(self):
        mark = self.test.get_closest_marker("timeout")
        own_s = (
            (mark.args or [mark.kwargs["timeout"]])[0] if mark else self.config.getini("timeout")
        )
        return float(own_s) + START_AND_STOP_S

    def environment(self):
        """That of a user who has activated this Python's virtual environment."""
        ours = ("PYTEST_", "SWIMPOOL_")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        # Without cached bytecode, each inner pytest would spend seconds on rewriting its plugins.
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        return inherited | {"PATH": path, "RIG_PYTHON": sys.executable} | self.settings

    def repr_failure(self, excinfo):
        if isinstance(excinfo.value, pytest.fail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo)


def fail(message):
    pytest.fail(message, pytrace=False)
