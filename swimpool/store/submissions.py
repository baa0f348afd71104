"""What was submitted for a run: one JSON file for each submission, written once.

Empty files of the same name say that its run has `.ended`, and that it is `.done`: nothing of it is
pending any more.
"""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from swimpool.process import python_command
from swimpool.store.directory import RunDirectory
from swimpool.store.files import content_of, names_in
from swimpool.store.terms import Terms

CANCEL_S = 60.0
QUERY_S = 5.0
MAX_RECORD_BYTES = 16 << 20
WITHOUT_QUEUE = ("local", "ssh", "scyld")
_WORK_FILE = "commands"


@dataclass(frozen=True, kw_only=True)
class JobArray:
    """One submission. Element `i`, from 1 to `count`, runs `/bin/sh <script> <i>`.

    The script sets the folder and the environment, and appends to `<log_prefix><i>.out`. It can
    hold secrets, so hand the scheduler its path and not its text. Resources are for each element,
    and None means that the user did not ask.
    """

    __module__ = "swimpool"

    name: str  # unique to this submission, and valid as a job's name
    script: str
    log_prefix: str
    count: int
    at_once: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory_mib: int | None = None
    time_s: int | None = None
    queue: str | None = None
    options: tuple[str, ...] = ()  # each --option, as it was typed


@dataclass(frozen=True)
class Submission:
    launch: str
    launcher: str
    job: str
    time: float  # by the submitting host's clock
    folder: str
    command: tuple[str, ...]  # resumes the run, if given in `folder`
    array: JobArray
    work: str = ""  # for `launch --sh`: what `note_work` would be given for its list, in hex
    steps: tuple[str, ...] = ()  # see `Startup.steps`
    kind: str = ""  # for `pool.launch`, whose elements have no script: a digest of its options
    joins: bool = False  # an earlier launch was at work or queued, so this one may never lead


def path_of(directory: RunDirectory, name: str = "") -> str:
    return directory.inner("launches", name)


def write(directory: RunDirectory, record: Submission) -> None:
    text = json.dumps(dataclasses.asdict(record), indent=1)
    directory.files.make_folder(path_of(directory))
    directory.files.create_once(path_of(directory, f"{record.array.name}.json"), text.encode())


def mark_of(directory: RunDirectory, array: JobArray, what: Literal["ended", "done"]) -> str:
    return path_of(directory, f"{array.name}.{what}")


def mark(directory: RunDirectory, array: JobArray, what: Literal["ended", "done"]) -> None:
    with contextlib.suppress(OSError):
        open(mark_of(directory, array, what), "ab").close()


def has_ended(directory: RunDirectory) -> bool:
    return any(name.endswith(".ended") for name in names_in(path_of(directory)))


def read(directory: RunDirectory) -> list[Submission]:
    """The newest comes first. Damaged ones are left out."""
    names = [name for name in names_in(path_of(directory)) if name.endswith(".json")]
    found = (_load(path_of(directory, name)) for name in names)
    return sorted(filter(None, found), key=lambda record: -record.time)


def of_scripts(directory: RunDirectory) -> list[Submission]:
    return [record for record in read(directory) if not record.kind]


def outstanding(directory: RunDirectory) -> list[Submission]:
    """The submissions that may still have pending elements."""
    names = set(names_in(path_of(directory)))
    return [
        record
        for record in (read(directory) if names else ())
        if record.launcher not in WITHOUT_QUEUE and f"{record.array.name}.done" not in names
    ]


def note_work(directory: RunDirectory, identity: bytes) -> None:
    """The first seed of a `swimpool sh` tells which list, and which version of it, it has read."""
    with contextlib.suppress(OSError), open(directory.inner(_WORK_FILE), "wb") as file:
        file.write(identity)


def current_work(directory: RunDirectory) -> bytes | None:
    return content_of(directory.inner(_WORK_FILE), 256) or None


def for_other_work(directory: RunDirectory, identity: bytes | None) -> list[Submission]:
    """The outstanding submissions that are for another list of commands, and may yet run it."""
    if not (of_lists := [record for record in outstanding(directory) if record.work]):
        return []
    claim = Terms(directory).latest()

    def is_other(record: Submission) -> bool:
        if claim and record.launch in claim.closed:
            return False
        if claim and record.launch == claim.launch.id:  # the file may have changed as it queued
            return current_work(directory) != identity
        return identity is None or record.work != identity.hex()

    return list(filter(is_other, of_lists))


def cancel_pending(directory: RunDirectory, *, everything: bool = False) -> None:
    """Cancels the recorded elements that have not started. Never raises.

    Without `everything`, it spares those that came for other work than the run has just done.
    """
    try:
        others = [] if everything else for_other_work(directory, current_work(directory))
        spared = {record.launch for record in others}
        if ended := [record for record in outstanding(directory) if record.launch not in spared]:
            for record in ended:
                mark(directory, record.array, "ended")
            _ask_schedulers("cancel", directory, CANCEL_S, spared)
    except OSError as error:
        directory.files.say(f"elements that are still pending were not cancelled: {error}")


def queued(directory: RunDirectory, patience_s: float = QUERY_S) -> int | None:
    """How many recorded elements are pending, or None if the scheduler does not tell in time."""
    if not outstanding(directory):
        return 0 if read(directory) else None
    try:
        return int(_ask_schedulers("count", directory, patience_s))
    except (OSError, ValueError):
        return None


def _ask_schedulers(
    verb: str, directory: RunDirectory, patience_s: float, spared: Iterable[str] = ()
) -> str:
    """Uses a helper process, so that a launcher can neither hang nor crash the user's script."""
    with subprocess.Popen(
        python_command("swimpool.launchers.pending", verb, directory.path, *spared),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as child:
        try:
            output = child.communicate(timeout=patience_s)[0]
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise OSError(f"the scheduler did not answer within {patience_s:g} s") from None
    answer = output.decode(errors="replace").strip().rpartition("\n")[2]
    if child.returncode:
        raise OSError(answer or f"the launcher ended with status {child.returncode}")
    return answer


def _load(path: str) -> Submission | None:
    try:
        data = json.loads(content_of(path, MAX_RECORD_BYTES))
        known = {field.name for field in dataclasses.fields(JobArray)}
        array = {name: value for name, value in data["array"].items() if name in known}
        texts = {name: data[name] for name in ("launch", "launcher", "job", "folder")}
        texts |= {name: data.get(name, "") for name in ("work", "kind")}
        command, steps = tuple(data["command"]), tuple(data.get("steps", ()))
        if not all(isinstance(text, str) for text in (*texts.values(), *command, *steps)):
            return None
        array["options"] = tuple(array["options"])
        time, joins = float(data["time"]), bool(data.get("joins"))
        return Submission(
            **texts, time=time, command=command, array=JobArray(**array), steps=steps, joins=joins
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
