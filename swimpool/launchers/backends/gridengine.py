"""Grid Engine and its descendants."""

import getpass
import re
from typing import NamedTuple
from xml.etree import ElementTree

from swimpool.launchers.backends.builtin import (
    Batch,
    clock,
    given,
    log_pattern,
    native,
    ranges,
    stub,
)
from swimpool.launchers.backends.programs import answer_of, run
from swimpool.store.submissions import JobArray

# Each site chooses the names. We ask for the first that it has made a consumable.
MEMORY_RESOURCES = ("m_mem_free", "mem_free", "virtual_free", "h_vmem")
GPU_RESOURCES = ("gpu", "gpus", "ngpus", "gpu_card", "NVIDIA_GPUS", "cuda")


class _Consumable(NamedTuple):
    kind: str  # INT, MEMORY, RSMAP...
    is_per_slot: bool


def resources(array: JobArray) -> list[str]:
    words = ["-r", "y"]  # or an element whose host fails could not be requeued
    words += given(
        (array.at_once, "-tc {}"), (clock(array.time_s), "-l h_rt={}"), (array.queue, "-q {}")
    )
    slots = array.cpus or 1
    if chosen := re.search(r"(?:^| )-pe \S+ (\d*)", " ".join(native(array))):
        slots = int(chosen[1] or 0) or slots  # of a range, the least
    elif slots > 1:
        words += ["-pe", _one_host_environment(), str(slots)]
    consumables = _consumables() if array.gpus or array.memory_mib else {}
    if array.gpus:
        words += ["-l", _gpus(array.gpus, slots, consumables)]
    if array.memory_mib:
        words += ["-l", _memory(array.memory_mib, slots, consumables)]
    return words


def _one_host_environment() -> str:
    """Finds a parallel environment with all its slots on one host. Sites choose the names."""
    names = answer_of(["qconf", "-spl"]).split()
    for name in sorted(names, key=lambda name: name != "smp"):
        if re.search(r"allocation_rule\s+\$pe_slots", run(["qconf", "-sp", name])):
            return name
    raise OSError(
        "--cpus needs a parallel environment that keeps its slots on one host, and `qconf -spl` "
        "shows none. Name one, as in --option '-pe smp 4'."
    )


def _consumables() -> dict[str, _Consumable]:
    rows = (line.split() for line in run(["qconf", "-sc"]).splitlines())
    return {
        row[0]: _Consumable(kind=row[2], is_per_slot=row[5] == "YES")
        for row in rows
        if len(row) > 5 and row[5] != "NO"
    }


def _memory(memory_mib: int, slots: int, consumables: dict[str, _Consumable]) -> str:
    name = next(filter(consumables.get, MEMORY_RESOURCES), "mem_free")
    if name in consumables and consumables[name].is_per_slot:
        memory_mib = -(-memory_mib // slots)
    return f"{name}={memory_mib}M"


def _gpus(gpus: int, slots: int, consumables: dict[str, _Consumable]) -> str:
    name = next(filter(consumables.get, GPU_RESOURCES), "gpu")
    if name not in consumables or not consumables[name].is_per_slot:
        return f"{name}={gpus}"
    if gpus % slots and consumables[name].kind == "RSMAP":  # named devices, which do not divide
        raise ValueError(
            f"this Grid Engine grants `{name}` for each slot, so {slots} CPUs take a multiple of "
            f"{slots} GPUs, not {gpus}. Change --cpus or --gpus."
        )
    # Rounded down, or three slots would need a little more than one GPU.
    return f"{name}={gpus * 10**6 // slots / 10**6:.12g}"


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
