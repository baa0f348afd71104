"""One ledger serves every version of a list, so those who bring different work take turns."""

import contextlib
import fcntl
import os
import shlex
import time

from swimpool.commands.places import Place
from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.rendezvous import read_lease
from swimpool.process import say
from swimpool.stealing.election import HUSH_S, LEASE_S, READ_S
from swimpool.store.summary import seed_lives
from swimpool.store.terms import Terms

_CURRENT = "commands"  # a file with the digest of the list that the latest seed works on


def check_turn(directory: RunDirectory, identity: bytes) -> None:
    """A run that ends cancels every pending element, also those that came for another list."""
    if current(directory) in (None, identity):
        return
    directory.check()
    terms = Terms(directory)
    claim = terms.read(term) if (term := terms.refresh()) else None
    if claim and not claim.end and seed_lives(directory, claim):
        run = shlex.quote(directory.path)
        raise ValueError(
            f"{directory.path} is still at work on another version of the list. Launch again "
            f"after `swimpool wait {run}` or `swimpool stop {run}`. Its results will be reused."
        )


def wait_for_turn(directory: RunDirectory, place: Place, identity: bytes) -> None:
    """A peer that joins a live launch only helps it. That will do only for the same work."""
    waiting = f"waiting for another swimpool sh to finish with {directory.path}"
    if place.alone:
        _lock(directory.path, waiting)
    terms, seen, renewed_at, patience_s = Terms(directory), None, time.monotonic(), HUSH_S
    while time.monotonic() < renewed_at + patience_s:
        claim = terms.read(term) if (term := terms.refresh()) else None
        if claim is None or claim.end or claim.launch.id == place.launch:
            return
        if not place.alone and current(directory) in (identity, None):
            return
        lease = read_lease(directory, claim.seed.id)
        if seen is not None and lease != seen:
            if patience_s == HUSH_S:
                say(f"{waiting}. Its seed is on {claim.seed.host}; `swimpool stop` ends it.")
            renewed_at, patience_s = time.monotonic(), 2 * LEASE_S  # an heir may take over
        seen = lease
        time.sleep(READ_S)


def note_current(directory: RunDirectory, identity: bytes) -> None:
    with contextlib.suppress(OSError), open(directory.inner(_CURRENT), "wb") as file:
        file.write(identity)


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
