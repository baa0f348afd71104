"""Where a list of commands runs, where its ledger is, and whose turn it is to use that."""

import contextlib
import fcntl
import os
import re
import time
from dataclasses import dataclass

from swimpool.commands.reading import Line, as_bytes
from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.meeting import network_name
from swimpool.discovery.rendezvous import read_lease
from swimpool.discovery.schedulers import Element
from swimpool.process import say
from swimpool.script.runs import TAKEN_VARIABLE, UNNAMED_RUN
from swimpool.script.settings import LAUNCH_VARIABLE
from swimpool.stealing.election import HUSH_S, LEASE_S, READ_S
from swimpool.stealing.names import digest
from swimpool.store.terms import Terms

_CURRENT = "commands"  # a file with the digest of the list that the latest seed works on


@dataclass(frozen=True)
class Place:
    run: str | None  # None for the default
    launch: str
    is_element: bool  # the launch is an array's, and not this invocation's own
    alone: bool  # no other peer is expected


def find_place(run: str | None, element: Element | None) -> Place:
    taken = os.environ.get(TAKEN_VARIABLE, "").split("\n")
    launch = os.environ.get(LAUNCH_VARIABLE) or (element and element.launch) or ""
    named = os.environ.get("SWIMPOOL_RUN") or (os.environ.get("SWIMPOOL_JOIN") and UNNAMED_RUN)
    by_hand = named if named and named not in taken else None
    run = by_hand if run is None else run
    if launch and launch not in taken:
        return Place(run, launch, True, False)
    shared = by_hand or (run and network_name(run))
    return Place(run, os.urandom(4).hex(), False, not shared)


def enter_submit_folder(element: Element | None) -> None:
    """Some schedulers start a job at home or in a scratch folder. Any other was chosen."""
    if LAUNCH_VARIABLE in os.environ or not element or not element.submit_dir:
        return
    unchosen = filter(None, (os.path.expanduser("~"), os.environ.get("_CONDOR_SCRATCH_DIR")))
    if os.getcwd() in map(os.path.realpath, unchosen) and os.path.isdir(element.submit_dir):
        os.chdir(element.submit_dir)


def run_of_file(path: str) -> str:
    """Its mark tells a/commands.txt from b/commands.txt, and survives a move of this folder."""
    path = os.path.relpath(os.path.realpath(path))
    return _default_run(os.path.basename(path), digest(os.fsencode(path)))


def run_of_stream(lines: list[Line]) -> str:
    """A list with no name is known by its content: two such lists may have nothing in common."""
    return _default_run("stdin", digest_of(lines))


def digest_of(lines: list[Line]) -> bytes:
    return digest(b"\n".join(as_bytes(command) for _, command in lines))


def key_of(version: str, directory: RunDirectory | None) -> bytes:
    """The same text is another command in another folder, unless the ledger has moved with it."""
    way = os.path.relpath(".", os.path.realpath(directory.path)) if directory else ""
    return digest(b"sh", os.fsencode(way), os.fsencode(version))


def identity_of(lines: list[Line], version: str, directory: RunDirectory | None) -> bytes:
    """Equal for invocations that would do the same work."""
    return digest(key_of(version, directory), digest_of(lines))


def _default_run(name: str, mark: bytes) -> str:
    stem = re.sub(r"[^\w.-]+", "_", name).lstrip(".")[:48]
    return os.path.abspath(os.path.join(".swimpool", f"{stem}-{mark.hex()[:12]}"))


def wait_for_turn(directory: RunDirectory, place: Place, work: bytes) -> None:
    """A peer that joins a live launch only helps it. That will do only if `work` is the same."""
    waiting = f"waiting for another swimpool sh to finish with {directory.path}"
    if place.alone:
        _lock(directory.path, waiting)
    terms, seen, renewed_at, patience_s = Terms(directory), None, time.monotonic(), HUSH_S
    while time.monotonic() < renewed_at + patience_s:
        claim = terms.read(term) if (term := terms.refresh()) else None
        if claim is None or claim.end or claim.launch.id == place.launch:
            return
        if not place.alone and current(directory) in (work, None):
            return
        lease = read_lease(directory, claim.seed.id)
        if seen is not None and lease != seen:
            if patience_s == HUSH_S:
                say(f"{waiting}. Its seed is on {claim.seed.host}; `swimpool stop` ends it.")
            renewed_at, patience_s = time.monotonic(), 2 * LEASE_S  # an heir may take over
        seen = lease
        time.sleep(READ_S)


def note_current(directory: RunDirectory, work: bytes) -> None:
    with contextlib.suppress(OSError), open(directory.inner(_CURRENT), "wb") as file:
        file.write(work)


def current(directory: RunDirectory) -> bytes | None:
    with contextlib.suppress(OSError), open(directory.inner(_CURRENT), "rb") as file:
        return file.read(256) or None
    return None


def _lock(folder: str, waiting: str) -> None:
    """Held until this process ends. It only orders invocations on one host that start together."""
    with contextlib.suppress(OSError):  # a file system need not have locks
        fd = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(waiting)
            fcntl.flock(fd, fcntl.LOCK_EX)
