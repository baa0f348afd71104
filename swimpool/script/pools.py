"""The pools of this process: which session a new one gets, and what they do at its exit."""

import atexit
import sys
import weakref
from collections.abc import Callable
from os import environ
from typing import TYPE_CHECKING, Any

from swimpool import process
from swimpool.discovery.schedulers import detect
from swimpool.script.find_run import RunArgument, find_shared_run, same_run
from swimpool.script.peer_process import PeerProcess
from swimpool.settings import LABEL_VARIABLE, LAUNCH_VARIABLE, Settings

if TYPE_CHECKING:
    from swimpool.script.farm import Farm
    from swimpool.script.session import Account, Session
    from swimpool.script.shared_session import SharedSession

# A session's threads keep it here until its peer has exited, even if its pool is collected.
private_accounts: "weakref.WeakKeyDictionary[Session, Account]" = weakref.WeakKeyDictionary()
_shared: "SharedSession | None" = None


def open_farm(
    run: RunArgument,
    settings: Settings,
    initializer: Callable[..., object] | None,
    initargs: tuple[Any, ...],
) -> "Farm":
    source = _shared_session(run, settings) or PeerProcess.start()
    try:
        from swimpool.script.farm import Farm  # while the peer starts

        return Farm(source, settings, initializer, initargs)
    except BaseException:
        if isinstance(source, PeerProcess):
            source.abandon()
        raise


def wait_for_calls(session: "Session", account: "Account") -> None:
    try:
        session.wait(account)
        session.join()
    except KeyboardInterrupt:
        session.interrupt()
        raise


def _shared_session(run: RunArgument, settings: Settings) -> "SharedSession | None":
    global _shared
    if _shared and not _shared.forked and run is not False:
        if not same_run(run, _shared.run.name):
            raise ValueError(
                f"this script is the seed of the run {_shared.run.name}, and cannot join "
                f"{run} too. Leave `run` out, or pass run=False for a private pool."
            )
        return _shared
    element = detect(environ)
    found = find_shared_run(run, element)
    if LAUNCH_VARIABLE in environ:
        _report_arrival()
    if found is None:
        return None
    from swimpool.script.progress import show_progress
    from swimpool.script.shared_session import SharedSession

    _shared = SharedSession(found, element, settings)
    show_progress(_shared.tally, settings.progress, in_batch=True)
    return _shared


def _report_arrival() -> None:
    """Undoes what `swimpool launch` has arranged in case the script fails on its way here."""
    from swimpool.ipc import early_stderr
    from swimpool.store import elements
    from swimpool.store.directory import RunDirectory
    from swimpool.store.files import Files

    early_stderr.end_copying()
    if path := environ.get("SWIMPOOL_RUN"):
        directory = RunDirectory(path, Files(process.say))
        elements.note_arrival(directory, environ[LAUNCH_VARIABLE], environ.get(LABEL_VARIABLE, ""))


@atexit.register
def _finish_private_pools() -> None:
    """As with the standard pools, the script does not end before the calls that it submitted."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session, account in list(private_accounts.items()):
        if session.forked:
            continue
        session.close(account)
        if interrupted:
            session.interrupt()
        else:
            wait_for_calls(session, account)
