"""How a call's failure reaches the script."""

from concurrent.futures import BrokenExecutor

from swimpool.capture.describing import describe_call
from swimpool.capture.results import unpack_error
from swimpool.stealing.entries import Job, Outcome


class WorkerLost(BrokenExecutor):
    """A call kept killing the worker or the peer that ran it. The pool itself goes on."""

    __module__ = "swimpool"


def failure_of(job: Job, index: int, outcome: Outcome, body: bytes) -> BaseException:
    if outcome is Outcome.RAISED:
        return unpack_error(body)
    kind = {Outcome.TIMED_OUT: TimeoutError, Outcome.UNFIT: ValueError}.get(outcome, WorkerLost)
    return kind(f"{describe_call(job.name, job.inputs, index)} {body.decode()}")
