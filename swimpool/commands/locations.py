"""Where a list of commands runs, where its ledger is, and what the ledger knows it by."""

import os
import re
from dataclasses import dataclass

from swimpool.commands.parsing import Line, as_bytes
from swimpool.discovery.meeting import network_name
from swimpool.discovery.schedulers import Element
from swimpool.script.find_run import given_launch, given_run
from swimpool.settings import LAUNCH_VARIABLE
from swimpool.stealing.ids import digest
from swimpool.store.directory import RunDirectory


@dataclass(frozen=True)
class Place:
    run: str | None  # None for the default
    launch: str
    is_element: bool  # the launch is an array's, and not this invocation's own
    alone: bool  # no other peer is expected


def find_place(run: str | None, element: Element | None) -> Place:
    by_hand = given_run()
    run = by_hand if run is None else run
    if launch := given_launch(element):
        return Place(run, launch, True, False)
    shared = by_hand or (run and network_name(run))
    return Place(run, os.urandom(4).hex(), False, not shared)


def enter_submit_folder(element: Element | None) -> None:
    """Changes to the submit folder if the scheduler began the job at home or in a scratch one."""
    if LAUNCH_VARIABLE in os.environ or not element or not element.submit_dir:
        return
    unchosen = filter(None, (os.path.expanduser("~"), os.environ.get("_CONDOR_SCRATCH_DIR")))
    if os.getcwd() in map(os.path.realpath, unchosen) and os.path.isdir(element.submit_dir):
        os.chdir(element.submit_dir)


def run_of_file(path: str) -> str:
    """The default run of a file. It depends on the relative path, so this folder may be moved."""
    path = os.path.relpath(os.path.realpath(path))
    return _default_run(os.path.basename(path), digest(os.fsencode(path)))


def run_of_stream(lines: list[Line]) -> str:
    """The default run of a list from stdin or a pipe, which has only its content to go by."""
    return _default_run("stdin", _digest_of(lines))


def _digest_of(lines: list[Line]) -> bytes:
    return digest(b"\n".join(as_bytes(command) for _, command in lines))


def key_of(version: str, directory: RunDirectory | None) -> bytes:
    """The key for reusing results: the version, and the working folder relative to the run."""
    way = os.path.relpath(".", os.path.realpath(directory.path)) if directory else ""
    return digest(b"sh", os.fsencode(way), os.fsencode(version))


def identity_of(lines: list[Line], version: str, directory: RunDirectory | None) -> bytes:
    """Equal for invocations that would do the same work."""
    return digest(key_of(version, directory), _digest_of(lines))


def _default_run(name: str, mark: bytes) -> str:
    stem = re.sub(r"[^\w.-]+", "_", name).lstrip(".")[:48]
    return os.path.abspath(os.path.join(".swimpool", f"{stem}-{mark.hex()[:12]}"))
