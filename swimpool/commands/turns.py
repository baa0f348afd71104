"""All versions of a list share one run, so a launch waits while another version is running."""

import contextlib
import fcntl
import os
import shlex
import time

from swimpool.commands.locations import Place
from swimpool.discovery.rendezvous import read_lease, seed_lives
from swimpool.launchers import registry
from swimpool.process import say
from swimpool.stealing.settings import ELECTION
from swimpool.store import submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.terms import Terms


def check_turn(directory: RunDirectory, identity: bytes) -> None:
    """Raises if another version of the list is queued or running, as either might finish last."""
    if not submissions.current_work(directory) and not submissions.outstanding(directory):
        return
    directory.check()
    if _is_led_for_other_work(directory, identity) or any(
        map(registry.has_elements, submissions.for_other_work(directory, identity))
    ):
        run = shlex.quote(directory.path)
        raise ValueError(
            f"{directory.path} is still at work on another version of the list, or queued for one. "
            f"Launch again after `swimpool wait {run}` or `swimpool stop {run}`. Its results will "
            "be reused."
        )


def wait_for_turn(directory: RunDirectory, place: Place, identity: bytes, is_fresh: bool) -> None:
    """Waits for a live launch to end, unless this process can join it and share its results."""
    waiting = f"waiting for another swimpool sh to finish with {directory.path}"
    if place.alone:
        _lock(directory.path, waiting)
    may_join = not (place.alone or is_fresh)
    terms, seen, renewed_at, patience_s = Terms(directory), None, time.monotonic(), ELECTION.stale_s
    while time.monotonic() < renewed_at + patience_s:
        claim = terms.latest()
        if claim is None or claim.end or claim.launch.id == place.launch:
            return
        if may_join and submissions.current_work(directory) in (identity, None):
            return
        lease = read_lease(directory, claim.seed.id)
        if seen is not None and lease != seen:
            if patience_s == ELECTION.stale_s:
                say(f"{waiting}. Its seed is on {claim.seed.host}; `swimpool stop` ends it.")
            renewed_at, patience_s = time.monotonic(), 2 * ELECTION.lease_s  # an heir may take over
        seen = lease
        time.sleep(ELECTION.read_s)


def _is_led_for_other_work(directory: RunDirectory, identity: bytes) -> bool:
    if submissions.current_work(directory) in (None, identity):
        return False
    claim = Terms(directory).latest()
    return bool(claim and not claim.end and seed_lives(directory, claim))


def _lock(folder: str, waiting: str) -> None:
    """Held until this process ends. It only orders invocations on one host that start together."""
    with contextlib.suppress(OSError):  # a file system need not have locks
        fd = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(waiting)
            fcntl.flock(fd, fcntl.LOCK_EX)
