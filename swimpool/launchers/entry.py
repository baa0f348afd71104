"""The step before the script, in the element's own Python and inside its wrapper.

It undoes what a wrapper may have changed, looks up a console script, and then becomes the script.
"""

import os
import shutil
import signal
import sys
import sysconfig

from swimpool import process
from swimpool.settings import TIME_LIMIT_VARIABLE


def main() -> None:
    saved, is_program, *words = sys.argv[1:]
    try:
        if saved:
            _restore(saved)
    except OSError as error:
        sys.exit(f"swimpool: inside the wrapper, cannot use {error.filename}: {error.strerror}")
    if is_program:
        words[0] = find_program(words[0]) or sys.exit(
            f"swimpool: {words[0]} is neither a file, nor a console script of {sys.executable}, "
            "nor on the PATH. Install it there, or name another Python with --python."
        )
    os.execv(sys.executable, [sys.executable, *words])


def find_program(name: str) -> str | None:
    """This Python's own console scripts come first, since its folder need not be on the PATH."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [sysconfig.get_path("scripts", scheme) for scheme in schemes]
    return shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()]))


def _restore(path: str) -> None:
    """Reads what startup.py has saved. A variable that the wrapper has set stays as it is."""
    for number in process.HELD_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    process.die_with_parent(signal.SIGTERM)
    with open(path, "rb") as file:
        folder, began, *variables, _ = os.fsdecode(file.read()).split("\0")
    os.chdir(folder)
    os.unlink(path)  # which tells the shell outside that signals now reach the element
    for name, _, value in (each.partition("=") for each in variables):
        os.environ.setdefault(name, value)
    if limit := os.environ.get(TIME_LIMIT_VARIABLE):
        import psutil

        # The script counts from the start of this process, which came after the setup.
        spent_s = max(0.0, psutil.Process().create_time() - float(began))
        os.environ[TIME_LIMIT_VARIABLE] = str(max(0, round(float(limit) - spent_s)))
