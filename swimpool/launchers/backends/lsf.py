"""IBM Spectrum LSF."""

import re

from swimpool.launchers.backends.builtin import (
    Batch,
    given,
    log_pattern,
    minutes,
    native,
    ranges,
    stub,
)
from swimpool.launchers.backends.programs import answer_of, query, run
from swimpool.launchers.backends.visibility import cancel_as_they_appear, may_be_unlisted
from swimpool.store.submissions import JobArray

PENDING = ("PEND", "PSUSP")
OVER = ("DONE", "EXIT", "ZOMBI")
PER_TASK = r"(?i)RESOURCE_RESERVE_PER_(TASK|SLOT)\s*=\s*Y"  # among the site's parameters
PER_HOST_SINCE = (10, 1, 0, 9)  # the first version that takes "/host" after an amount


class Lsf(Batch):
    id_pattern = r"^Job <([1-9]\d*)> is submitted"  # to bkill, 0 means every job

    def request(self, array: JobArray) -> tuple[list[str], str]:
        throttle = f"%{array.at_once}" if array.at_once else ""
        command = ["bsub", "-J", f"{array.name}[1-{array.count}]{throttle}"]
        command += ["-o", log_pattern(array, "%I")]
        command += given((array.cpus, "-n {} -R span[hosts=1]"))
        command += _reservations(array)
        command += given((minutes(array.time_s), "-W {}"), (array.queue, "-q {}"))
        return command + native(array), stub(array, "$LSB_JOBINDEX")

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        elements = _elements(array, job)
        if elements is None:
            return array.count if may_be_unlisted(array) else 0, 0
        states = [state for state in elements.values() if state not in OVER]
        pending = sum(state in PENDING for state in states)
        return pending, len(states) - pending

    def cancel(self, array: JobArray, job: str) -> None:
        def cancel_listed() -> bool:
            if (elements := _elements(array, job)) is None:
                return False
            if pending := [index for index, state in elements.items() if state in PENDING]:
                run(["bkill", f"{job}[{','.join(ranges(pending))}]"])
            return True

        cancel_as_they_appear(array, cancel_listed)


def _reservations(array: JobArray) -> list[str]:
    """Asks for an element's GPUs and memory, which a site may count once for each of its CPUs.

    A site that withholds its version or its parameters is taken to have LSF's defaults.
    """
    gpus, memory_mib, cpus, unit = array.gpus or 0, array.memory_mib or 0, array.cpus or 1, ""
    if cpus > 1 and (gpus or memory_mib):
        if _version() >= PER_HOST_SINCE:
            unit = "/host"
        elif re.search(PER_TASK, answer_of(["bparams", "-a"])):
            if gpus % cpus:
                raise ValueError(
                    f"this LSF counts GPUs for each CPU, so --cpus {cpus} takes a multiple of "
                    f"{cpus} GPUs, not {gpus}. Change --cpus or --gpus."
                )
            gpus, memory_mib = gpus // cpus, -(-memory_mib // cpus)
    return given(
        (gpus, f"-gpu num={{}}{unit}"),
        (array.memory_mib, "-M {}MB"),  # a limit, which reserves nothing
        (memory_mib, f"-R rusage[mem={{}}MB{unit}]"),
    )


def _version() -> tuple[int, ...]:
    found = re.search(r"LSF\b.*?(\d+(?:\.\d+)+)", answer_of(["lsid"]))
    return tuple(map(int, found[1].split("."))) if found else ()


def _elements(array: JobArray, job: str) -> dict[int, str] | None:
    """The state of each, by its index. None if LSF knows no job with that id."""
    listing = query(["bjobs", "-noheader", "-o", "jobindex stat job_name", job], "is not found")
    rows = [row for row in map(str.split, listing.splitlines()) if row and row[0].isdecimal()]
    if not rows:
        return None
    return {
        int(row[0]): row[1]
        for row in rows
        if len(row) == 3 and row[2].partition("[")[0] == array.name
    }
