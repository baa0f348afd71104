"""The pools of this process: which session a new one gets, and what they do at its exit."""

import atexit
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from os import environ
from typing import TYPE_CHECKING, Any

from swimpool import notices
from swimpool.discovery.schedulers import detect
from swimpool.script.find_run import RunArgument, find_shared_run, same_run
from swimpool.script.peer_process import PeerProcess
from swimpool.settings import LABEL_VARIABLE, LAUNCH_VARIABLE, Settings

if TYPE_CHECKING:
    from swimpool.script.farm import Farm
    from swimpool.script.session import Account, Session
    from swimpool.script.shared_session import SharedSession

SHARED_WIDTH = 1024  # not the farm's size: every seed must cut the work in the same way

# A session's threads keep it here until its peer has exited, even if its pool is collected.
_private_accounts: "weakref.WeakKeyDictionary[Session, Account]" = weakref.WeakKeyDictionary()
_shared: "SharedSession | None" = None


def open_farm(
    run: RunArgument,
    settings: Settings,
    initializer: Callable[..., object] | None,
    initargs: tuple[Any, ...],
) -> "Farm":
    if shared := _shared_session(run, settings):
        from swimpool.capture.capturer import Capturer
        from swimpool.script.farm import Farm

        capturer = Capturer(initializer, initargs, shared.code, shared.launch)
        return Farm(shared, shared.open_account(), capturer, SHARED_WIDTH)
    peer = PeerProcess.start()  # first, so that it loads during our own imports
    try:
        return _private_farm(peer, settings, initializer, initargs)
    except BaseException:
        peer.abandon()
        raise


def _private_farm(
    peer: PeerProcess,
    settings: Settings,
    initializer: Callable[..., object] | None,
    initargs: tuple[Any, ...],
) -> "Farm":
    from swimpool.capture.capturer import Capturer
    from swimpool.discovery.allowance import allowance
    from swimpool.ipc.script_messages import Configure
    from swimpool.script.channel import Channel
    from swimpool.script.farm import Farm
    from swimpool.script.progress import show_progress
    from swimpool.script.session import Account, Session
    from swimpool.stealing.claims import Launch

    capturer = Capturer(initializer, initargs)
    if element := detect(environ):  # other ranks cannot take its calls, so it keeps all GPUs
        element = replace(element, local_rank=0, local_ranks=1)
    has = allowance(element, environ, notices.warn)
    session = Session(Channel(peer))
    session.channel.send(Configure(Launch("", True, "", (), ()), settings.workers, has, None))
    session.start()
    account = _private_accounts[session] = Account()
    show_progress(session.tally, settings.progress, in_batch=element is not None)
    width = max(2, settings.workers or has.cpus)  # with 1, joblib bypasses the pool
    return Farm(session, account, capturer, width)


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

    early_stderr.end_copying()
    if path := environ.get("SWIMPOOL_RUN"):
        directory = RunDirectory(path)
        elements.note_arrival(directory, environ[LAUNCH_VARIABLE], environ.get(LABEL_VARIABLE, ""))


@atexit.register
def _finish_private_pools() -> None:
    """As with the standard pools, the script does not end before the calls that it submitted."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session, account in list(_private_accounts.items()):
        if session.forked:
            continue
        session.close(account)
        if interrupted:
            session.interrupt()
        else:
            session.finish(account)
