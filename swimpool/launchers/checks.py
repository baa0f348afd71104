"""Mistakes that would spoil a whole launch, found before any element waits in a queue."""

import os
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder

from swimpool.discovery.meeting import listed_peers, network_name
from swimpool.launchers.entry import find_program
from swimpool.launchers.registry import qsub_kind
from swimpool.launchers.startup import Command, Startup, needs_bash, wrapper_array
from swimpool.process import say
from swimpool.settings import network_secret, read_settings

MAX_CHECKED_BYTES = 4 << 20


def check_file(path: str) -> None:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a file that the elements could read. Save it as one.")


def checked_command(command: Command, startup: Startup) -> Command:
    """Checks the command and looks up a console script, as far as this host is able to."""
    name = command.target
    if command.is_module:
        is_script = name.endswith(".py") and os.path.isfile(name)
        if not all(name.split(".")) or os.sep in name or is_script:
            raise ValueError(f"-m takes the name of a module, such as package.sweep, not {name!r}.")
        if startup.is_plain:
            _check_module(name)
        return command
    if re.fullmatch(r"python[\d.]*", os.path.basename(name)):
        raise ValueError(
            f"Leave out {name!r}: elements use swimpool's own Python, or the one given by --python."
        )
    if os.sep not in name and not name.endswith(".py") and not os.path.isfile(name):
        if not startup.is_plain:
            return replace(command, is_program=True)
        command = replace(command, target=find_program(name) or name)
    if not os.path.exists(command.target):
        if startup.wrapper and os.path.isabs(name):  # it may be in a container's image
            return command
        raise ValueError(
            f"{name!r} does not exist. Name a Python file, a console script, or a module after -m."
        )
    check_file(command.target)
    if not startup.python:  # another Python may have other syntax
        _check_syntax(command.target)
    return command


def _check_module(name: str) -> None:
    spec = _find_module(name)
    if spec and spec.submodule_search_locations is not None:
        spec = _find_module(name := f"{name}.__main__")
    if spec is None:
        raise ValueError(
            f"there is no module {name}, in this folder or among the packages of {sys.executable}. "
            "Nothing was submitted."
        )
    if spec.origin and spec.origin.endswith(".py") and os.path.isfile(spec.origin):
        _check_syntax(spec.origin)


def _find_module(name: str) -> ModuleSpec | None:
    """As `python -m` would, but without running its packages' code on the login node."""
    top, *below = name.split(".")
    found = (finder.find_spec(top, None) for finder in sys.meta_path)
    spec = PathFinder.find_spec(top, [os.getcwd(), *sys.path]) or next(filter(None, found), None)
    for part in below:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(part, folders)
    return spec


def _check_syntax(path: str) -> None:
    """Elements run it with this Python, so what does not compile here does not there."""
    if path.endswith(".pyc") or zipfile.is_zipfile(path):
        return
    with open(path, "rb") as file:
        source = file.read(MAX_CHECKED_BYTES + 1)
    if len(source) > MAX_CHECKED_BYTES:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"{path} is not a Python script that can run: {error}. Nothing was submitted. "
            "For a list of shell commands, put --sh before it."
        ) from None


def check_startup(startup: Startup, on: str) -> None:
    if needs_bash(startup) and not shutil.which("bash"):
        raise ValueError("--setup and --wrapper need bash, which is not on the PATH.")
    for text in startup.setup:
        _check_shell(f"--setup {text!r} is not a shell command", text)
    if wrapper := startup.wrapper:
        _check_shell(
            f"--wrapper {wrapper!r} must be one command, with no ; or | and with its quotes closed",
            wrapper_array(wrapper),
        )
    if startup.python and not needs_bash(startup) and not shutil.which(startup.python):
        missing = f"--python {startup.python} is not a program on this host"
        if on == "local":
            raise ValueError(f"{missing}. Give the path of a Python that has swimpool.")
        say(f"{missing}. The elements will fail unless their hosts have it.")


def _check_shell(complaint: str, text: str) -> None:
    """Parses the text, and runs none of it."""
    command = ["bash", "--norc", "-p", "-n", "-O", "extglob"]
    done = subprocess.run(command, input=os.fsencode(text), capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ValueError(f"{complaint} ({reason}). Nothing was submitted.")


def check_qsub(on: str) -> None:
    """Grid Engine, PBS and Torque each have a qsub, which would misread the others' options."""
    if on in ("gridengine", "pbs", "torque") and (kind := qsub_kind()) not in (on, None):
        raise ValueError(f"the qsub on the PATH belongs to {kind}, not to {on}. Use --on {kind}.")


def check_variables(on: str, run: str) -> None:
    """Checks the SWIMPOOL_ variables, except _BIND, which only the elements' hosts can judge."""
    read_settings()
    listed = listed_peers()
    if network_name(run) is None:
        return
    network_secret()  # raises if it is missing or too short
    if on == "ec2" and not listed:
        raise ValueError(
            "EC2 has no multicast. Start one peer yourself with SWIMPOOL_BIND=:PORT and set "
            "SWIMPOOL_JOIN=HOST:PORT here, or give --run a folder that the instances share."
        )
