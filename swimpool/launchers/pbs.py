"""PBS Pro and OpenPBS, and Torque. They share an ancestor and little of its syntax."""

import os
import re

from swimpool.launchers.builtin import Batch, clock, given, indices, native, stub
from swimpool.launchers.programs import query, run
from swimpool.launchers.protocol import JobArray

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

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        states = _elements(array, job).values()
        return sum(state in PENDING for state in states), sum(state in RUNNING for state in states)

    def cancel(self, array: JobArray, job: str) -> None:
        pending = [name for name, state in _elements(array, job).items() if state in PENDING]
        for start in range(0, len(pending), IDS_AT_ONCE):
            run(["qdel", *pending[start : start + IDS_AT_ONCE]])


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


class Torque(_Family):
    def request(self, array: JobArray) -> tuple[list[str], str]:
        node = given((array.cpus, "ppn={}"), (array.gpus, "gpus={}"))
        words = given((":".join(node), "-l nodes=1:{}"), (array.memory_mib, "-l mem={}mb"))
        words += ["-t", indices(array)]
        return self._qsub(array, *words), stub(array, "$PBS_ARRAYID")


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
