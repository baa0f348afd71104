"""Slurm."""

import os

from swimpool.launchers.backends.builtin import (
    Batch,
    given,
    indices,
    log_pattern,
    minutes,
    native,
    stub,
)
from swimpool.launchers.backends.programs import run
from swimpool.store.submissions import JobArray

LIVE_STATES = "PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED"


class Slurm(Batch):
    id_pattern = r"^(\d+(?:;\S+)?)\s*$"  # with the cluster, if the user chose one

    def request(self, array: JobArray) -> tuple[list[str], str]:
        command = ["sbatch", "--parsable", "--nodes=1", "--ntasks=1", "--open-mode=append"]
        command += given(
            (log_pattern(array, "%a"), "--output={}"),
            (array.cpus, "--cpus-per-task={}"),
            (array.gpus, "--gres=gpu:{}"),
            (array.memory_mib, "--mem={}M"),
            (minutes(array.time_s), "--time={}"),
            (array.queue, "--partition={}"),
        )
        command += [*native(array), f"--job-name={array.name}", f"--array={indices(array)}"]
        return command, stub(array, "$SLURM_ARRAY_TASK_ID")

    def advice(self, array: JobArray, refusal: str) -> str | None:
        if "Invalid job array specification" not in refusal:
            return None
        return (
            f"{array.count} elements may be more than this site's MaxArraySize allows. Lower -n, "
            "or add --keep to submit them a few at a time."
        )

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        number, selection = _select(array, job)
        command = ["squeue", "--noheader", "--array", "--all", f"--states={LIVE_STATES}"]
        rows = map(str.split, run([*command, *selection, "--format=%F %T"]).splitlines())
        states = [row[-1] for row in rows if row[:1] == [number]]
        return states.count("PENDING"), len(states) - states.count("PENDING")

    def cancel(self, array: JobArray, job: str) -> None:
        number, selection = _select(array, job)
        if self.state(array, job)[0]:
            run(["scancel", "--state=PENDING", *selection, number])


def _select(array: JobArray, job: str) -> tuple[str, list[str]]:
    """Job ids wrap round, so the name must match too."""
    number, _, cluster = job.partition(";")
    ours = [f"--name={array.name}", f"--user={os.getuid()}"]
    return number, ours + given((cluster, "--clusters={}"))
