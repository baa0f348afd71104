"""Microsoft HPC Pack, with Linux compute nodes."""

import contextlib
import re
import shlex
import shutil

from swimpool.launchers.backends.builtin import BuiltIn, given, minutes, native
from swimpool.launchers.backends.programs import job_id, query, run
from swimpool.store.submissions import JobArray

PENDING = ("Configuring", "Submitted", "Validating", "Queued")
RUNNING = ("Dispatching", "Running")


class HpcPack(BuiltIn):
    """A job with one parametric task. A limit on the job's cores is the throttle."""

    ignores = ("gpus",)  # it allots either cores or GPUs

    def describe(self, array: JobArray) -> str:
        return "\n".join(map(shlex.join, [_new(array), *_fill(array, "ID")]))

    def submit(self, array: JobArray) -> str:
        job = job_id(r"ID: *(\d+)", run(_new(array)), "job new")
        try:
            for command in _fill(array, job):
                run(command)
        except OSError:
            with contextlib.suppress(OSError):
                run([_program("job"), "cancel", job, *_scheduler(array)])
            raise
        return job

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        states = _subtasks(array, job).values()
        return sum(state in PENDING for state in states), sum(state in RUNNING for state in states)

    def cancel(self, array: JobArray, job: str) -> None:
        for subtask, state in reversed(_subtasks(array, job).items()):
            if state in PENDING:
                run([_program("task"), "cancel", subtask, *_scheduler(array)])


def _program(name: str) -> str:
    """The commands are Windows programs, which keep their ending under WSL."""
    return f"{name}.exe" if shutil.which(f"{name}.exe") else name


def _scheduler(array: JobArray) -> list[str]:
    return [word for word in native(array) if word.lower().startswith("/scheduler:")]


def _new(array: JobArray) -> list[str]:
    cpus = array.cpus or 1
    return [
        *(_program("job"), "new", f"/jobname:{array.name}"),
        *given(
            (array.at_once and array.at_once * cpus, f"/numcores:{cpus}-{{}}"),
            (array.memory_mib, "/estimatedprocessmemory:{}"),
            (array.queue, "/nodegroup:{}"),
        ),
        *native(array),
    ]


def _fill(array: JobArray, job: str) -> list[list[str]]:
    if "*" in array.script:
        raise ValueError("HPC Pack would replace the * in the run's path. Choose another --run.")
    limit = minutes(array.time_s)
    runtime = limit and f"{limit // 1440}:{limit // 60 % 24}:{limit % 60}"
    add = [_program("job"), "add", job, *_scheduler(array), f"/name:{array.name}"]
    add += [f"/parametric:1-{array.count}:1", f"/numcores:{array.cpus or 1}"]
    add += [*given((runtime, "/runtime:{}")), f"exec /bin/sh {shlex.quote(array.script)} *"]
    return [add, [_program("job"), "submit", f"/id:{job}", *_scheduler(array)]]


def _subtasks(array: JobArray, job: str) -> dict[str, str]:
    command = [_program("job"), "listtasks", job, "/expand", *_scheduler(array)]
    found = {}
    for block in re.split(r"(?mi)^Task Id *: *", query(command, "ID is not valid"))[1:]:
        subtask, state = block.split()[0], re.search(r"(?m)^State *: *(\w+)", block)
        # Cancelling the task itself would end its running subtasks.
        if state and array.name in block and re.fullmatch(rf"{job}\.\d+\.\d+", subtask):
            found[subtask] = state[1]
    return found
