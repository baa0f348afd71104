"""PBS Pro and OpenPBS, and Torque. They share an ancestor and little of its syntax."""

import os
import re

from swimpool.launchers.backends.builtin import Batch, clock, given, indices, native, ranges, stub
from swimpool.launchers.backends.programs import query, run
from swimpool.store.submissions import JobArray

PENDING = ("Q", "H", "W", "T")
RUNNING = ("R", "S", "U")
IDS_AT_ONCE = 500


class _Family(Batch):
    id_pattern = r"^(\d+(?:\[\])?(?:\.\S+)?)\s*$"

    def _qsub(self, array: JobArray, *words: str) -> list[str]:
        # At the end PBS would copy its own, empty output over the element's log.
        command = ["qsub", "-N", array.name, "-S", "/bin/sh", "-j", "oe", "-o", os.devnull, *words]
        limits = given((clock(array.time_s), "-l walltime={}"), (array.queue, "-q {}"))
        return command + limits + native(array)


class Pbs(_Family):
    def request(self, array: JobArray) -> tuple[list[str], str]:
        chunk = given(
            (array.cpus, "ncpus={}"), (array.gpus, "ngpus={}"), (array.memory_mib, "mem={}mb")
        )
        words = ["-r", "y", *given((":".join(chunk), "-l select=1:{}"))]
        if array.count == 1:  # which it refuses as an array
            return self._qsub(array, *words), stub(array, "1")
        words += ["-J", indices(array)]
        return self._qsub(array, *words), stub(array, "$PBS_ARRAY_INDEX")

    def advice(self, array: JobArray, refusal: str) -> str | None:
        if not array.at_once or "illegal -J value" not in refusal:
            return None
        return (
            "Up to version 20, PBS cannot limit how many elements of an array run at once. "
            f"Use --keep {array.at_once} in place of --at-once."
        )

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        states = _elements(array, job).values()
        return sum(state in PENDING for state in states), sum(state in RUNNING for state in states)

    def cancel(self, array: JobArray, job: str) -> None:
        pending = [name for name, state in _elements(array, job).items() if state in PENDING]
        for start in range(0, len(pending), IDS_AT_ONCE):
            run(["qdel", *pending[start : start + IDS_AT_ONCE]])


class Torque(_Family):
    """It makes subjobs in order, and only 300 idle ones at a time (its `idle_slot_limit`).

    Each that starts or is deleted brings the next into being.
    """

    def request(self, array: JobArray) -> tuple[list[str], str]:
        node = given((array.cpus, "ppn={}"), (array.gpus, "gpus={}"))
        words = given((":".join(node), "-l nodes=1:{}"), (array.memory_mib, "-l mem={}mb"))
        words += ["-t", indices(array)]
        return self._qsub(array, *words), stub(array, "$PBS_ARRAYID")

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        elements = _elements(array, job)
        running = sum(state in RUNNING for state in elements.values())
        return len(_pending_indices(array, elements)), running

    def cancel(self, array: JobArray, job: str) -> None:
        # The server goes through a range in order, so one request also reaches the subjobs that
        # it makes on the way. Further rounds catch any that it made too late.
        before = None
        while (pending := _pending_indices(array, _elements(array, job))) and pending != before:
            run(["qdel", "-t", ",".join(ranges(pending)), job])
            before = pending


def _pending_indices(array: JobArray, elements: dict[str, str]) -> list[int]:
    """Torque's idle subjobs, and those that it has yet to make."""
    found = ((re.search(r"[\[-](\d+)", name), state) for name, state in elements.items())
    states = {int(index[1]): state for index, state in found if index}
    idle = [index for index, state in states.items() if state in PENDING]
    return [*idle, *range(max(states) + 1, array.count + 1)] if idle else []


def _elements(array: JobArray, job: str) -> dict[str, str]:
    """The state of each, by its id. Deleting the array's own id would end the running ones."""
    listing = query(["qstat", "-f", "-t", job], "Unknown Job Id|Job has finished")
    found = {}
    for block in re.split(r"(?m)^Job Id: *", listing)[1:]:
        element = block.split()[0]
        fields = dict(re.findall(r"(?m)^\s*(Job_Name|job_state) = (\S+)", block))
        if "[]" not in element and fields.get("Job_Name", "").startswith(array.name):
            found[element] = fields.get("job_state", "")
    return found
