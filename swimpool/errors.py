"""How a call's failure reaches the script."""

import contextlib
from concurrent.futures import BrokenExecutor

from swimpool.capture.describing import describe_call
from swimpool.capture.errors import unpack_error
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Job, Outcome, Result

MAX_REMARKS = 4096

# By function and peer. A host's first failures arrive before anything is known of it, but a `map`
# often reaches them only afterwards.
_remarks: dict[tuple[str, bytes], str] = {}


class WorkerLost(BrokenExecutor):
    """A call kept killing the worker or the peer that ran it. The pool itself goes on."""

    __module__ = "swimpool"


def keep_remark(job: Job, failed: Accepted) -> None:
    """Remembers the seed's latest remark about the host on which a call failed."""
    key = job.name, failed.result.peer
    if not failed.remark:
        _remarks.pop(key, None)
    elif key in _remarks or len(_remarks) < MAX_REMARKS:
        _remarks[key] = failed.remark


def remark_on(job: Job, failed: Result) -> str:
    return _remarks.get((job.name, failed.peer), "")


def failure_of(
    job: Job, index: int, outcome: Outcome, body: bytes, remark: str = ""
) -> BaseException:
    if outcome is Outcome.RAISED:
        error = unpack_error(body)
    else:
        kinds = {Outcome.TIMED_OUT: TimeoutError, Outcome.UNFIT: ValueError}
        call = describe_call(job.name, job.inputs, index)
        error = kinds.get(outcome, WorkerLost)(f"{call} {body.decode()}")
    if remark:
        with contextlib.suppress(AttributeError, TypeError):  # it may be a frozen dataclass
            error.add_note(f"swimpool: {remark}")
    return error
