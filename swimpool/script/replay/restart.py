"""Starts a seed's script again from the launch's stored source, because its files were edited.

The process replaces itself. It keeps its id, so the scheduler notices nothing, and it keeps its
peer, which holds the term meanwhile. When the stored script reaches `Pool()`, it takes both over.
"""

import builtins
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import types
from dataclasses import dataclass
from typing import NoReturn

from swimpool import process
from swimpool.capture import start
from swimpool.capture.sources.pins import Pins
from swimpool.script.find_run import SharedRun
from swimpool.stealing.protocol.client import Lead


@dataclass(frozen=True)
class Handover:
    run: SharedRun
    lead: Lead
    peer_pid: int
    fds: tuple[int, ...]  # the peer's socket, and then those of the mode
    edited: list[str]
    pins: Pins
    arguments: tuple[str, ...]
    package: str | None


pending: Handover | None = None  # until the stored script has reached `Pool()`


def restart(handover: Handover) -> NoReturn:
    process.flush_streams()
    with tempfile.TemporaryFile() as file:
        pickle.dump((handover, start.first_path, sys.orig_argv), file)
        file.seek(0)
        for fd in (file.fileno(), *handover.fds):
            os.set_inheritable(fd, True)
        python, *words = process.python_command(__name__, str(file.fileno()))
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        os.chdir(start.folder())
        os.execve(python, [python, *flags, *words], start.environment())


def main() -> None:
    global pending
    with open(int(sys.argv[1]), "rb") as file:
        handover, first_path, sys.orig_argv = pickle.load(file)
    for fd in handover.fds:
        os.set_inheritable(fd, False)
    pending, script = handover, handover.pins.script
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__file__=script.path, __package__=handover.package, __builtins__=builtins)
    sys.path.insert(0, first_path)
    sys.argv = list(handover.arguments)
    start.begin_again(script)
    handover.pins.install()
    if handover.package:  # as `python -m` does
        importlib.import_module(handover.package)
    exec(compile(script.text, script.path, "exec", dont_inherit=True), vars(module))
