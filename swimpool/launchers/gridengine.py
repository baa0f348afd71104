"""Grid Engine and its descendants."""

import getpass
import re
from xml.etree import ElementTree

from swimpool.launchers.builtin import Batch, clock, given, log_pattern, native, ranges, stub
from swimpool.launchers.programs import run
from swimpool.launchers.protocol import JobArray

MEMORY_RESOURCES = ("m_mem_free", "mem_free", "virtual_free", "h_vmem")


def resources(array: JobArray) -> list[str]:
    words = ["-r", "y"]  # or an element whose host fails could not be requeued
    words += given(
        (array.at_once, "-tc {}"),
        (array.gpus, "-l gpu={}"),
        (clock(array.time_s), "-l h_rt={}"),
        (array.queue, "-q {}"),
    )
    cpus = array.cpus or 1
    if cpus > 1 and "-pe" not in native(array):
        words += ["-pe", _one_host_environment(), str(cpus)]
    if array.memory_mib:
        words += ["-l", _memory(array.memory_mib, cpus)]
    return words


def _one_host_environment() -> str:
    """Each site names its own."""
    try:
        names = run(["qconf", "-spl"]).split()
    except OSError:
        names = []
    for name in sorted(names, key=lambda name: name != "smp"):
        if re.search(r"allocation_rule\s+\$pe_slots", run(["qconf", "-sp", name])):
            return name
    raise OSError(
        "--cpus needs a parallel environment that keeps its slots on one host, and `qconf -spl` "
        "shows none. Name one, as in --option '-pe smp 4'."
    )


def _memory(memory_mib: int, cpus: int) -> str:
    """Asks for the resource that this site keeps count of, which is usually for each slot."""
    rows = map(str.split, run(["qconf", "-sc"]).splitlines())
    consumable = {row[0]: row[5] for row in rows if len(row) > 5 and row[5] != "NO"}
    name = next((name for name in MEMORY_RESOURCES if name in consumable), "mem_free")
    return f"{name}={-(-memory_mib // cpus) if consumable.get(name) == 'YES' else memory_mib}M"


class GridEngine(Batch):
    id_pattern = r"^(\d+)\.\d+-\d+:\d+\s*$"

    def request(self, array: JobArray) -> tuple[list[str], str]:
        command = ["qsub", "-terse", "-b", "n", "-S", "/bin/sh", "-j", "y"]
        command += ["-o", log_pattern(array, "$TASK_ID"), "-t", f"1-{array.count}"]
        command += [*resources(array), *native(array), "-N", array.name]
        return command, stub(array, "$SGE_TASK_ID")

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        # An element in the error state will not start, and one that is being deleted is as good
        # as gone.
        states = [state for state in _tasks(array, job).values() if not {"E", "d"} & set(state)]
        pending = sum("q" in state for state in states)
        return pending, len(states) - pending

    def cancel(self, array: JobArray, job: str) -> None:
        pending = [task for task, state in _tasks(array, job).items() if "q" in state]
        if pending:
            run(["qdel", *(f"{job}.{span}" for span in ranges(pending))])


def _tasks(array: JobArray, job: str) -> dict[int, str]:
    listing = run(["qstat", "-xml", "-g", "d", "-s", "prs", "-u", getpass.getuser()])
    try:
        rows = ElementTree.fromstring(listing).iter("job_list")
    except ElementTree.ParseError:
        raise OSError(f"qstat -xml gave no XML: {listing[:200]}") from None
    return {
        int(row.findtext("tasks", "")): row.findtext("state", "")
        for row in rows
        if (row.findtext("JB_job_number"), row.findtext("JB_name")) == (job, array.name)
    }
