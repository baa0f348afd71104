"""Any scheduler that has a DRMAA 1 library."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from typing import Any

from swimpool.launchers.backends import gridengine
from swimpool.launchers.backends.builtin import BuiltIn, log_pattern, native
from swimpool.launchers.backends.programs import explain
from swimpool.store.submissions import JobArray

PENDING = ("queued_active", "system_on_hold", "user_on_hold", "user_system_on_hold")
RUNNING = ("running", "system_suspended", "user_suspended", "user_system_suspended")
# SGE, UGE and the like, and the Open and Gridware Cluster Schedulers, which descend from it.
GRID_ENGINE = r"^(\S*GE|[OG]CS\b)|Grid Engine|Cluster Scheduler"
# Arguments cannot hold the index, so the element looks for it.
INDEX = (
    "${SGE_TASK_ID:-${SLURM_ARRAY_TASK_ID:-${LSB_JOBINDEX:-"
    "${PBS_ARRAY_INDEX:-${PBS_ARRAYID:-$$}}}}}"
)


class Drmaa(BuiltIn):
    """Its id for a job is those of all the elements, with spaces between."""

    def describe(self, array: JobArray) -> str:
        with _session() as (_, session):
            return (
                f"DRMAA ({session.drmsInfo}): runBulkJobs 1-{array.count} of /bin/sh "
                f"{shlex.quote(array.script)} INDEX, with {_native(array, session.drmsInfo)!r}"
            )

    def submit(self, array: JobArray) -> str:
        with _session() as (drmaa, session):
            template = session.createJobTemplate()
            template.jobName = array.name
            template.remoteCommand = "/bin/sh"
            template.args = ["-c", f'exec /bin/sh "$0" "{INDEX}"', array.script]
            template.outputPath = ":" + log_pattern(array, drmaa.JobTemplate.PARAMETRIC_INDEX)
            template.joinFiles = True
            template.nativeSpecification = _native(array, session.drmsInfo)
            return " ".join(session.runBulkJobs(template, 1, array.count, 1))

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        with _session() as (drmaa, session):
            states = [_status(drmaa, session, element) for element in job.split()]
        return sum(state in PENDING for state in states), sum(state in RUNNING for state in states)

    def cancel(self, array: JobArray, job: str) -> None:
        with _session() as (drmaa, session):
            for element in reversed(job.split()):  # the scheduler works from the other end
                if _status(drmaa, session, element) in PENDING:
                    session.control(element, drmaa.JobControlAction.TERMINATE)


def _status(drmaa: Any, session: Any, element: str) -> str:
    try:
        return str(session.jobStatus(element))
    except drmaa.InvalidJobException:
        return "done"


def _native(array: JobArray, system: str) -> str:
    """DRMAA has no words of its own for resources."""
    asked = [array.at_once, array.cpus, array.gpus, array.memory_mib, array.time_s, array.queue]
    if re.search(GRID_ENGINE, system):
        words = ["-shell", "n", "-w", "w", *gridengine.resources(array)]
    elif any(asked):
        raise ValueError(
            f"swimpool cannot put these limits into the words of {system}'s DRMAA library. Give "
            "them with --option, and use --keep in place of --at-once."
        )
    else:
        words = []
    native(array)  # refuses unbalanced quotes
    return " ".join([*words, *array.options])


@contextlib.contextmanager
def _session() -> Iterator[tuple[Any, Any]]:
    try:
        import drmaa
    except ImportError:
        raise OSError("--on drmaa needs the drmaa package: pip install drmaa") from None
    except (RuntimeError, OSError) as error:
        raise OSError(
            f"the DRMAA library does not load ({error}). Set DRMAA_LIBRARY_PATH to your "
            "scheduler's libdrmaa.so."
        ) from None
    try:
        with drmaa.Session() as session:
            yield drmaa, session
    except drmaa.errors.DrmaaException as error:
        raise OSError(f"DRMAA failed: {explain(error)}") from None
