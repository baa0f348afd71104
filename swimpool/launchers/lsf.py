"""IBM Spectrum LSF."""

from swimpool.launchers.builtin import Batch, given, log_pattern, minutes, native, ranges, stub
from swimpool.launchers.programs import query, run
from swimpool.launchers.protocol import JobArray

PENDING = ("PEND", "PSUSP")
OVER = ("DONE", "EXIT", "ZOMBI")


class Lsf(Batch):
    id_pattern = r"^Job <([1-9]\d*)> is submitted"  # to bkill, 0 means every job

    def request(self, array: JobArray) -> tuple[list[str], str]:
        throttle = f"%{array.at_once}" if array.at_once else ""
        command = ["bsub", "-J", f"{array.name}[1-{array.count}]{throttle}"]
        command += ["-o", log_pattern(array, "%I")]
        command += given(
            (array.cpus, "-n {} -R span[hosts=1]"),
            (array.gpus, "-gpu num={}"),
            (array.memory_mib, "-M {0}MB -R rusage[mem={0}MB]"),
            (minutes(array.time_s), "-W {}"),
            (array.queue, "-q {}"),
        )
        return command + native(array), stub(array, "$LSB_JOBINDEX")

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        states = [state for state in _elements(array, job).values() if state not in OVER]
        pending = sum(state in PENDING for state in states)
        return pending, len(states) - pending

    def cancel(self, array: JobArray, job: str) -> None:
        pending = [index for index, state in _elements(array, job).items() if state in PENDING]
        if pending:
            run(["bkill", f"{job}[{','.join(ranges(pending))}]"])


def _elements(array: JobArray, job: str) -> dict[int, str]:
    listing = query(["bjobs", "-noheader", "-o", "jobindex stat job_name", job], "is not found")
    rows = map(str.split, listing.splitlines())
    return {
        int(row[0]): row[1]
        for row in rows
        if len(row) == 3 and row[0].isdecimal() and row[2].partition("[")[0] == array.name
    }
