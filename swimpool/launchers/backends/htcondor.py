"""HTCondor, in a pool with a shared file system."""

import re

from swimpool.launchers.backends.builtin import Batch, log_pattern
from swimpool.launchers.backends.programs import answer_of, run
from swimpool.store.submissions import JobArray

IDLE, RUNNING, HELD, SUSPENDED = "1", "2", "5", "7"
NO_MORE = "3"  # the pause of a cluster that has made all its jobs, and goes when they have


class HtCondor(Batch):
    id_pattern = r"^(\d+)\.\d+ - \d+\.-?\d+"
    ignores = ("queue",)

    def request(self, array: JobArray) -> tuple[list[str], str]:
        script = array.script.replace("'", "''").replace('"', '""').replace("$", "$(DOLLAR)")
        log = log_pattern(array, "$INT(element)")
        settings = {
            "executable": "/bin/sh",
            "transfer_executable": "false",
            "should_transfer_files": "no",
            "element": "$(ProcId) + 1",
            "arguments": f"\"'{script}' $INT(element)\"",
            "output": log,
            "error": log,
            "max_materialize": array.at_once,
            "request_cpus": array.cpus,
            "request_gpus": array.gpus,
            "request_memory": array.memory_mib,
            "periodic_remove": array.time_s
            and f"JobStatus == {RUNNING} && time() - EnteredCurrentStatus > {array.time_s}",
        }
        lines = [f"{name} = {value}" for name, value in settings.items() if value]
        for option in array.options:
            if not re.fullmatch(r"\s*\+?[\w.]+\s*=.*", option):
                raise ValueError(
                    f"for HTCondor, --option is a line of a submit file, such as "
                    f"'accounting_group = physics', not {option!r}"
                )
        lines += [*array.options, f"batch_name = {array.name}", f"queue {array.count}"]
        return ["condor_submit", "-terse", "-"], "\n".join(lines) + "\n"

    def submit(self, array: JobArray) -> str:
        """Each submit host counts its own clusters, so the id names the host too."""
        cluster = super().submit(array)
        found = re.search(r"-- Schedd: (\S+)", answer_of(["condor_q", f"{cluster}.0"]))
        return f"{cluster}@{found[1]}" if found else cluster

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        where, ours = _select(array, job)
        unmade = _unmade(array, where, ours)
        states = run(["condor_q", *where, "-constraint", ours, "-af", "JobStatus"]).split()
        return unmade + states.count(IDLE), states.count(RUNNING) + states.count(SUSPENDED)

    def cancel(self, array: JobArray, job: str) -> None:
        where, ours = _select(array, job)
        if _unmade(array, where, ours):
            # Stop it from making jobs, or each one that is removed would be replaced.
            run(["condor_qedit", *where, job.partition("@")[0], "JobMaterializePaused", NO_MORE])
        waiting = f"{ours} && (JobStatus == {IDLE} || JobStatus == {HELD})"
        if run(["condor_q", *where, "-constraint", waiting, "-af", "ProcId"]).strip():
            run(["condor_rm", *where, "-constraint", waiting])


def _select(array: JobArray, job: str) -> tuple[list[str], str]:
    cluster, _, schedd = job.partition("@")
    ours = f'ClusterId == {int(cluster)} && JobBatchName == "{array.name}"'
    return ["-name", schedd] if schedd else [], ours


def _unmade(array: JobArray, where: list[str], ours: str) -> int:
    """The elements of a throttled array that are not in the queue yet."""
    columns = ["JobMaterializeNextProcId ?: 0", "JobMaterializePaused"]
    row = run(["condor_q", *where, "-factory", "-constraint", ours, "-af", *columns]).split()
    return array.count - int(row[0]) if len(row) == 2 and row[1] != NO_MORE else 0
