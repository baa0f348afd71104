"""How a call's failure reaches the script."""

import contextlib
from concurrent.futures import BrokenExecutor

from swimpool.capture.describing import describe_call
from swimpool.capture.results import unpack_error
from swimpool.stealing.entries import Job, Outcome


class WorkerLost(BrokenExecutor):
    """A call kept killing the worker or the peer that ran it. The pool itself goes on."""

    __module__ = "swimpool"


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
