"""Finds a run and opens it for reading."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from swimpool.discovery.meeting import MDNS_SCHEME, network_name
from swimpool.process import say
from swimpool.stealing.claims import Claim, Launch
from swimpool.store import resuming, submissions
from swimpool.store.directory import OURS, RunDirectory, is_ours
from swimpool.store.files import FULL, Files, RunDirectoryError
from swimpool.store.ledger_reader import Found, Walk
from swimpool.store.terms import Terms
from swimpool.text import one_line

DEFAULT_FOLDER = ".swimpool"
RETRY_S = 2.0
SLOW_S = 10.0
NO_LAUNCH = Launch("", True, "", (), ())

T = TypeVar("T")


class _ReadersFiles(Files):
    """Gives up on a failing disk and tells the user, where a peer would keep waiting."""

    def patiently(self, doing: str, path: str, action: Callable[[], T]) -> T:
        give_up_at = time.monotonic() + RETRY_S
        while True:
            try:
                return action()
            except RunDirectoryError:
                raise
            except OSError as error:
                if error.errno in FULL:
                    raise RunDirectoryError(
                        f"cannot {doing} {path}: {error.strerror}. Free some space, and give this "
                        "command again."
                    ) from None
                if time.monotonic() >= give_up_at or isinstance(error, PermissionError):
                    raise RunDirectoryError(
                        f"cannot {doing} {path}: {error.strerror or error}. The run directory is "
                        "damaged, or this host does not see all of it yet; try again in a minute."
                    ) from None
            with contextlib.suppress(OSError):
                os.listdir(os.path.dirname(path))  # which usually ends a cached absence
            time.sleep(0.05)


class Run:
    """A run directory that is ours and of a known format."""

    def __init__(self, path: str) -> None:
        self.directory = RunDirectory(path, _ReadersFiles(lambda text: say(one_line(text))))
        with _said_if_slow(f"waiting for the file system that holds {path}"):
            self.directory.check()
        self.terms = Terms(self.directory)
        self.name = path

    def claim(self) -> Claim | None:
        """The latest, or None before any peer has started."""
        claim = self.terms.latest()
        if claim is None and (term := self.terms.highest):
            raise RunDirectoryError(
                f"{self.terms.path(term)} is damaged, so the state of the run is unknown. "
                "`swimpool results` still reads it, and starting the script again repairs it."
            )
        return claim

    def likely_claim(self) -> Claim | None:
        """The same, but with a guess in place of one that is damaged."""
        term = self.terms.refresh()
        return self.terms.read_or_guess(term, NO_LAUNCH) if term else None

    def find_hidden_term(self) -> bool:
        """Looks for the next term by name, in case the listing is stale.

        This is a last resort: NFS remembers for a minute that a name was missing.
        """
        found = os.path.exists(self.terms.path(self.terms.highest + 1))
        self.terms.highest += found
        return found

    def walk(self, claim: Claim | None) -> Iterator[Found]:
        """All that was recorded up to that claim. A torn tail is normal until the run ends."""
        last, ended = (claim.term, claim.end is not None) if claim else (0, False)
        with _said_if_slow(f"still reading the ledger of {self.name}"):
            yield from Walk(self.directory, self.terms, NO_LAUNCH, last, tails_matter=ended)

    def awaited(self, claim: Claim | None) -> submissions.Submission | None:
        """The newest submission, if no element of its launch has been seed yet."""
        newest = next(iter(submissions.of_scripts(self.directory)), None)
        if newest is None or (claim and newest.launch in (claim.launch.id, *claim.closed)):
            return None
        done = submissions.mark_of(self.directory, newest.array, "done")
        return None if os.path.exists(done) else newest

    def resume_command(self, claim: Claim | None) -> str | None:
        return resuming.command(self.directory, claim.launch if claim else None)


class NetworkRun(NamedTuple):
    """A run by mDNS. `swimpool launch` keeps a folder for it, with only logs and records."""

    name: str
    folders: list[Run]


def find_run(given: str | os.PathLike[str] | None) -> Run | NetworkRun:
    """By default SWIMPOOL_RUN, or else the newest run in this folder."""
    name = os.environ.get("SWIMPOOL_RUN") if given is None else os.fspath(given)
    if given is not None and not name:
        raise ValueError("the name of the run is empty. Leave it out to get the newest run.")
    if name and network_name(name):
        return NetworkRun(name, _launch_folders(name))
    if name and not os.path.lexists(name) and os.path.isdir(os.path.join(DEFAULT_FOLDER, name)):
        name = os.path.join(DEFAULT_FOLDER, name)
    run = Run(os.path.abspath(os.path.expanduser(name or _newest())))
    by_mdns = _network_run_of(run)
    return NetworkRun(by_mdns, [run]) if by_mdns else run


def open_directory(given: str | os.PathLike[str] | None) -> Run:
    run = find_run(given)
    if isinstance(run, NetworkRun):
        raise ValueError(
            f"{run.name} has no run directory, which is where this is read from. Only status, "
            "wait and stop work by mDNS; the script's output is in the last seed's log."
        )
    return run


@contextlib.contextmanager
def _said_if_slow(text: str) -> Iterator[None]:
    timer = threading.Timer(SLOW_S, say, [one_line(text)])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def runs_here() -> list[str]:
    """In this folder and in its `.swimpool`."""
    found = ["."]
    for folder in (".", DEFAULT_FOLDER):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            found += [entry.path for entry in entries if not entry.is_file(follow_symlinks=False)]
    return [path for path in found if _is_our_run(path)]


def _is_our_run(path: str) -> bool:
    inner = os.path.join(path, OURS)
    try:
        return is_ours(inner, os.stat(inner).st_uid)
    except OSError:
        return False


def last_begun(path: str) -> float:
    times = [0.0]
    for name in ("format", "terms", "launches"):
        with contextlib.suppress(OSError):
            times.append(os.stat(os.path.join(path, OURS, name)).st_mtime)
    return max(times)


def _newest() -> str:
    if found := runs_here():
        return max(found, key=last_begun)
    raise RunDirectoryError(
        f"there is no run in {os.getcwd()} or its {DEFAULT_FOLDER} folder. Name a run directory. "
        "(A script that was started alone, without SWIMPOOL_RUN, leaves none.)"
    )


def _launch_folders(name: str) -> list[Run]:
    folders = []
    for path in runs_here():
        with contextlib.suppress(OSError):
            run = Run(os.path.abspath(path))
            if network_name(_network_run_of(run)) == network_name(name):
                folders.append(run)
    return folders


def _network_run_of(run: Run) -> str:
    for record in () if run.terms.refresh() else submissions.read(run.directory):
        words = [part for word in record.command for part in word.split("=", 1)]
        if record.kind or "--run" in words[:-1]:
            name = words[-1 if record.kind else words.index("--run") + 1]
            return name if name.lower().startswith(MDNS_SCHEME) else ""
    return ""
