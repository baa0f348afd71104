"""The commands that swimpool prints to resume a run, or to run it again.

Each launch leaves a note of how it was started: `swimpool launch` before it submits, and otherwise
the first seed. The newest launch is the one to repeat, unless it only joined an earlier one.
"""

import contextlib
import dataclasses
import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass

from swimpool.stealing.claims import Ending, Launch
from swimpool.store import notes, submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.files import content_of, names_in
from swimpool.store.terms import Terms

_LAUNCH = ("swimpool", "launch")
HERE = ("--on", "local", "-n", "1")
MAX_SIBLINGS = 16  # runs of a script of the same name that are looked at
_ESCAPED = {"\n": r"\n", "\t": r"\t", "'": r"\'", "\\": r"\\"}


@dataclass(frozen=True)
class Invocation:
    folder: str  # "" if it is not known
    words: tuple[str, ...]  # `swimpool launch ...`, or `python ...`; none for a notebook or a pipe
    time: float
    options: tuple[str, ...] = ()  # of `swimpool launch`, for an array like a plain `python`'s


def note(
    directory: RunDirectory,
    launch: str,
    folder: str,
    words: Iterable[str],
    options: Iterable[str] = (),
) -> None:
    """Best effort. The first note of a launch stays."""
    invocation = Invocation(folder, tuple(words), time.time(), tuple(options))
    fields = json.dumps(dataclasses.asdict(invocation))
    notes.write(directory, _path(directory, launch), fields.encode(), replace=False)


def rerun_hint(path: str) -> str:
    """The end of a message to a script that has found its run finished."""
    directory = RunDirectory(path)
    with contextlib.suppress(OSError):
        claim = Terms(directory).latest()
        if line := command(directory, claim.launch if claim else None, anew=True, for_log=True):
            return f". This runs it again: {line}"
    return ""


def command(
    directory: RunDirectory, launch: Launch | None, *, anew: bool = False, for_log: bool = False
) -> str | None:
    """One line for a shell that repeats the run's newest launch, if that can be told.

    `launch` is that of the latest claim. A script that is started by hand only joins a finished
    run, so `anew` puts it into a `swimpool launch`. A line `for_log` works from any folder.
    """
    found = _newest(directory, launch)
    if found is None or not found.words:
        return None
    if found.words[:2] == _LAUNCH:
        line = join(_aimed_at(directory, found))
    elif not anew:
        python, *rest = found.words
        line = f"SWIMPOOL_RUN={quote(directory.path)} {join([_short(python), *rest])}"
    elif words := _as_launch(directory, found, HERE):
        line = join(words)
    else:
        return None
    if not found.folder or (not for_log and _is_same(found.folder, os.curdir)):
        return line
    return f"cd {quote(found.folder)} && {line}"


def relaunch(directory: RunDirectory, launch: Launch | None) -> Invocation | None:
    """The `swimpool launch` that repeats the run's newest launch, however that was started."""
    found = _newest(directory, launch)
    if found is None:
        return None
    if found.words[:2] == _LAUNCH:
        words = _aimed_at(directory, found)
    else:
        by_hand = launch is not None and launch.by_hand
        words = _as_launch(directory, found, found.options or HERE * by_hand)
    return dataclasses.replace(found, words=tuple(words)) if words else None


def unfinished_hint(path: str, script: str, arguments: Iterable[str]) -> str | None:
    """For a new run at a default path, if the last run of the same command is still unfinished."""
    top, own = os.path.split(path)
    prefix, wanted = own[: own.index("-") + 1], (os.path.basename(script), *arguments)
    others = [os.path.join(top, n) for n in names_in(top) if n.startswith(prefix) and n != own]
    with contextlib.suppress(OSError):
        for other in sorted(others, key=os.path.getmtime, reverse=True)[:MAX_SIBLINGS]:
            claim = Terms(RunDirectory(other)).latest()
            command = claim.launch.command if claim else ()
            if claim and command and (os.path.basename(command[0]), *command[1:]) == wanted:
                if claim.end and claim.end.how is Ending.FINISHED:
                    return None
                return (
                    "an earlier run of this script has not finished, and this one does not use "
                    "its results. To continue it instead: "
                    f"swimpool stop {quote(path)}; swimpool resume {quote(other)}"
                )
    return None


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def quote(word: str) -> str:
    """As `shlex.quote`, but what cannot be printed is escaped, in the $'...' of bash and zsh."""
    if word.isprintable():
        return shlex.quote(word)
    return f"$'{''.join(map(_escape, word))}'"


def _escape(character: str) -> str:
    if character.isprintable() or character in _ESCAPED:
        return _ESCAPED.get(character, character)
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))


def _newest(directory: RunDirectory, launch: Launch | None) -> Invocation | None:
    """A submission may be newer than the latest claim, since its elements wait in a queue."""
    known = [
        Invocation(record.folder, record.command, record.time)
        for record in submissions.of_scripts(directory)
        if not (record.joins and launch and launch.id != record.launch)
    ]
    if launch and (noted := _read(_path(directory, launch.id))):
        known.append(noted)
    elif launch and launch.command:  # earlier releases left no note
        known.append(Invocation("", ("python", *launch.command), 0.0))
    return max(known, key=lambda each: each.time, default=None)


def _aimed_at(directory: RunDirectory, launch: Invocation) -> list[str]:
    """Its words, with a new value for --run if the directory has been moved or copied."""
    words = list(launch.words)
    for at, word in enumerate(words[:-1] if os.path.isdir(launch.folder) else ()):
        flag, equals, value = word.partition("=")
        if flag == "--run":
            run = os.path.expanduser(value if equals else words[at + 1])
            if "://" not in run and not _is_same(os.path.join(launch.folder, run), directory.path):
                words[at : at + (1 if equals else 2)] = flag, directory.path
            break
    return words


def _as_launch(directory: RunDirectory, plain: Invocation, options: Iterable[str]) -> list[str]:
    """Nothing if `swimpool launch` cannot run what was typed."""
    if not (script := _script_words(plain.words[1:])):
        return []
    python = plain.words[0]
    other_python = [] if _is_beside(python, shutil.which("swimpool")) else ["--python", python]
    return [*_LAUNCH, *options, "--run", directory.path, *other_python, *script]


def _script_words(words: tuple[str, ...]) -> list[str]:
    """What follows Python's own options, as `swimpool launch` takes it. Nothing for -c."""
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "--":
        option = re.fullmatch(r"-[^-cmWX]*([cmWX])(.*)", rest.pop(0), re.DOTALL)
        if option:
            value = option[2] or "".join(rest[:1])
            del rest[: not option[2]]
            if option[1] in "cm":
                return ["-m", value, *rest] if option[1] == "m" else []
    return rest


def _short(python: str) -> str:
    """The interpreter's bare name, if the PATH leads to the same one."""
    name = os.path.basename(python)
    return name if shutil.which(name) == python else python


def _is_beside(python: str, program: str | None) -> bool:
    return os.path.dirname(python) in ("", os.path.dirname(program or ""))


def _is_same(folder: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(folder, other)
    return False


def _path(directory: RunDirectory, launch: str) -> str:
    return submissions.path_of(directory, f"{launch}.command")


def _read(path: str) -> Invocation | None:
    try:
        data = json.loads(content_of(path, submissions.MAX_RECORD_BYTES))
        words = tuple(map(os.fsdecode, data["words"]))
        options = tuple(map(os.fsdecode, data.get("options", ())))
        return Invocation(os.fsdecode(data["folder"]), words, float(data["time"]), options)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
