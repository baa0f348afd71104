"""Makes one call of a run in this process, as a worker of `swimpool join` would."""

import bdb
import os
import pdb
import sys
import traceback
from collections.abc import Callable
from functools import partial
from types import TracebackType

from swimpool import process
from swimpool.capture.describing import describe_call
from swimpool.capture.errors import OUR_FILES, error_text
from swimpool.capture.header import SOURCES_VARIABLE
from swimpool.capture.loader import CannotLoad, Loader
from swimpool.capture.state.process import note_no_script
from swimpool.capture.stored import MissingBlob, Scope
from swimpool.settings import VERSIONS
from swimpool.stealing.ledger.entries import Job
from swimpool.text import one_line
from swimpool.views.calls import Index
from swimpool.views.runs import Run

RAISED_STATUS = 1


def rerun(run: Run, call_id: str, *, debug: bool) -> int:
    index = Index(run)
    job, at = index.find(call_id)
    _check_python(run)
    inputs = index.inputs(job)
    process.say(one_line(f"running {describe_call(job.name, inputs, at)}"))
    try:
        value = _load(index, job, inputs, at)()
    except CannotLoad as error:
        sys.stderr.write(error_text(error.body))
        if debug and error.__context__:
            pdb.post_mortem(_users_frames(error.__context__.__traceback__))
        raise OSError(
            "this call cannot be loaded. If it could in the run, use the run's environment."
        ) from None
    except MissingBlob as error:
        raise OSError(f"this call cannot be loaded: {error}") from None
    except bdb.BdbQuit:
        return RAISED_STATUS
    except BaseException as error:  # an interrupt too, which shows where a call is stuck
        frames = _users_frames(error.__traceback__)
        traceback.print_exception(type(error), error, frames)
        if debug and frames:
            pdb.post_mortem(frames)
        return RAISED_STATUS
    print(repr(value))
    return 0


def _load(index: Index, job: Job, inputs: bytes, at: int) -> Callable[[], object]:
    blobs = index.blobs(job)
    process.is_worker = True
    os.environ.pop("SWIMPOOL_RUN", None)  # a program that the call starts must not join the run
    os.environ[SOURCES_VARIABLE] = index.directory.sources
    note_no_script()
    Scope.run = index.directory.path
    loader = Loader(blobs)
    loader.take_over()
    call, (item,) = loader.load(job.function, inputs, at, at + 1)
    return partial(call, item)


def _check_python(run: Run) -> None:
    """The call's code is bytecode, which would crash another version."""
    claim = run.likely_claim()
    theirs = claim and claim.launch.python
    if theirs and theirs != (ours := VERSIONS.partition(" and ")[0]):
        raise OSError(f"the run has {theirs}, and this is {ours}. Use the run's environment.")


def _users_frames(frames: TracebackType | None) -> TracebackType | None:
    first = frames
    while first and first.tb_frame.f_code.co_filename.startswith(OUR_FILES):
        first = first.tb_next
    return first or frames
