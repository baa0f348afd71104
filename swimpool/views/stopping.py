"""Ends a run from outside, by claiming its next term. That needs no network."""

import os
import socket
from dataclasses import replace

from swimpool.p2p.wire import PEER_ID_BYTES, Member
from swimpool.stealing.claims import MAX_CLOSED_LAUNCHES, Claim, End, Ending
from swimpool.store import submissions
from swimpool.store.outputs import newest_output_term
from swimpool.store.publishing import publish
from swimpool.views.runs import NO_LAUNCH, NetworkRun, Run


def stop_run(run: Run) -> End | None:
    """Returns the run's end if it had one already."""
    me = Member(os.urandom(PEER_ID_BYTES), socket.gethostname(), "", (), 0)
    run.directory.files.make_folder(run.directory.terms)
    while True:
        last = run.likely_claim()
        if last:
            publish(run.directory, last)  # after our claim, nobody would publish this finish
        earlier = last.end if last and not run.awaited(last) else None
        if earlier or run.terms.claim(_stopping(run, last, me)):
            submissions.cancel_pending(run.directory, everything=True)
            return earlier


def stop_network_run(run: NetworkRun) -> bool:
    """Returns whether a seed answered."""
    from swimpool.ipc.inquiry import inquire

    for folder in run.folders:  # first, or an element could begin the run afresh
        submissions.cancel_pending(folder.directory)
    return inquire(run.name, stop=True) is not None


def _stopping(run: Run, last: Claim | None, me: Member) -> Claim:
    recorded = [record.launch for record in reversed(submissions.read(run.directory))]
    last = last or Claim(0, me, replace(NO_LAUNCH, id=recorded[-1] if recorded else ""))
    launches = dict.fromkeys(filter(None, (*last.closed, *recorded, last.launch.id)))
    output_term = newest_output_term(run.directory)
    end = End(Ending.STOPPED, f"by `swimpool stop` on {me.host}", output_term)
    return Claim(last.term + 1, me, last.launch, tuple(launches)[-MAX_CLOSED_LAUNCHES:], end)
