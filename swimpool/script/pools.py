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
from swimpool.script.find_run import (
    RunArgument,
    find_shared_run,
    given_launch,
    given_run,
    same_run,
)
from swimpool.script.notebook import is_interactive
from swimpool.script.peer_process import PeerProcess
from swimpool.settings import LABEL_VARIABLE, LAUNCH_VARIABLE, Settings

if TYPE_CHECKING:
    from swimpool.script.client.fleet import Fleet
    from swimpool.script.farm import Farm
    from swimpool.script.routing import Account
    from swimpool.script.run_session import RunSession
    from swimpool.script.session import Session

SHARED_WIDTH = 1024  # not the farm's size: every seed must cut the work in the same way

# A session's threads keep it here until its peer has exited, even if its pool is collected.
_private_accounts: "weakref.WeakKeyDictionary[Session, Account]" = weakref.WeakKeyDictionary()
_of_script: "Fleet | None" = None  # a script can be the seed of one run
_of_notebook: "dict[str, Fleet]" = {}  # and a notebook of any number, by name


def open_farm(
    run: RunArgument,
    settings: Settings,
    initializer: Callable[..., object] | None,
    initargs: tuple[Any, ...],
) -> "Farm":
    if run is False:
        fleet = None
        if LAUNCH_VARIABLE in environ:
            _report_arrival()
    elif is_interactive() and not _of_script and not given_launch(detect(environ)):
        fleet = _notebooks_run(run, settings)
    else:
        fleet = _scripts_run(run, settings)
    if not settings.works_here and (fleet is None or fleet.session.settings.works_here):
        raise ValueError(
            "work_here=False needs a shared run whose first pool has it too. Name a folder with "
            "run=; and if that run is open in a notebook, restart its kernel first."
        )
    if fleet:
        from swimpool.capture.capturer import Capturer
        from swimpool.script.farm import Farm

        shared = fleet.session
        capturer = Capturer(initializer, initargs, shared.code, shared.launch)
        return Farm(shared, shared.open_account(), capturer, SHARED_WIDTH, fleet)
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
    from swimpool.script.routing import Account
    from swimpool.script.session import Session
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


def _scripts_run(run: RunArgument, settings: Settings) -> "Fleet | None":
    global _of_script
    if _of_script and not (session := _of_script.session).forked:
        if not same_run(run, session.run.name):
            raise ValueError(
                f"this script is the seed of the run {session.run.name}, and cannot join "
                f"{run} too. Leave `run` out, or pass run=False for a private pool."
            )
        return _of_script
    element = detect(environ)
    found = find_shared_run(run, element, works_here=settings.works_here)
    if LAUNCH_VARIABLE in environ:
        _report_arrival()
    if found is None:
        return None
    from swimpool.script.shared_session import SharedSession

    _of_script = _begin(SharedSession(found, element, settings))
    return _of_script


def _notebooks_run(run: RunArgument, settings: Settings) -> "Fleet | None":
    for name, fleet in list(_of_notebook.items()):
        if fleet.session.forked or fleet.session.channel.closed.is_set():
            del _of_notebook[name]
    if run is None and settings.works_here and not given_run():
        return next((f for f in _of_notebook.values() if f.session.settings.works_here), None)
    element = detect(environ)
    found = find_shared_run(run, element, works_here=settings.works_here)
    if found and found.name not in _of_notebook:
        from swimpool.script.client.interactive import InteractiveSession

        _of_notebook[found.name] = _begin(InteractiveSession(found, element, settings))
    return _of_notebook[found.name] if found else None


def _begin(session: "RunSession") -> "Fleet":
    from swimpool.script.client.fleet import Fleet
    from swimpool.script.progress import show_progress

    show_progress(session.tally, session.settings.progress, in_batch=True)
    return Fleet(session)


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
