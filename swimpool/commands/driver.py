"""The script of a run of commands: it submits them, prints their output and lists the failures."""

import os
import select
import shlex
import stat
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from functools import partial

from swimpool.capture.capturer import WholeKey
from swimpool.commands import locations, turns
from swimpool.commands.parsing import STDIN, Line, read_commands
from swimpool.commands.running import CommandFailed, all_use_workdir, sh
from swimpool.discovery.allowance import allowance
from swimpool.discovery.meeting import network_name
from swimpool.discovery.schedulers import Element, detect
from swimpool.process import say
from swimpool.script.farm import Farm
from swimpool.script.options import Options
from swimpool.script.pools import open_farm
from swimpool.settings import LAUNCH_VARIABLE, Settings, read_settings, run_directory
from swimpool.store import fresh, resuming, submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.run_state import RunState
from swimpool.text import one_line

MAX_LISTED = 100  # failures; `swimpool failures` has them all
MAX_SHOWN_CHARS = 200


@dataclass(frozen=True)
class Work:
    """The list as the launch's first seed read it. Later seeds use this, as the file may change."""

    lines: list[Line]
    folder: str | None  # None with no shared folder: each peer then uses its own
    key: bytes  # with a command's text, all that decides whether its result is reused


def run_commands(
    path: str,
    template: str | None,
    run: str | None,
    workers: int | None,
    version: str,
    is_fresh: bool,
    options: Options,
) -> int:
    element = detect(os.environ)
    place = locations.find_place(run, element)
    settings = _settings(workers, place.alone)
    if place.is_element:
        locations.enter_submit_folder(element)
    is_file = path != STDIN and (os.path.isfile(path) or not os.path.exists(path))
    run = locations.run_of_file(path) if place.run is None and is_file else place.run
    may_resume = place.is_element and run and os.path.isdir(run)
    trouble = None
    try:
        lines = read_commands(path, template)
    except (OSError, ValueError) as error:
        if not may_resume:
            raise
        lines, trouble = [], error  # it may have been sound when this launch began
    if not lines:
        nothing = f"there are no commands in {'stdin' if path == STDIN else path}"
        if not may_resume:
            say(nothing)
            return 0
        if not is_file and not trouble:
            trouble = ValueError(f"{nothing}. To go on with the run, pipe the same list in")
    if place.alone:
        _check_fit(options, settings, element)
    if run is None:
        run = locations.run_of_stream(lines)
    directory = None if network_name(run) else RunDirectory(run_directory(run))
    work = Work(lines, os.getcwd() if directory else None, locations.key_of(version, directory))
    identity = locations.identity_of(lines, version, directory)
    if directory:
        directory.prepare()
        turns.wait_for_turn(directory, place, identity, is_fresh)
        if is_fresh:
            fresh.request(directory, place.launch)
        if not is_file:  # no command line brings a stream back
            resuming.note(directory, place.launch, os.getcwd(), words=())
    if is_fresh:  # the command that resumes the run is made of these, and must keep its results
        for words in (sys.argv, sys.orig_argv):
            words[:] = [word for word in words if word != "--fresh"]

    def first_reading() -> Work:
        if trouble:
            raise trouble
        if directory:
            submissions.note_work(directory, identity)
        return work

    os.environ[LAUNCH_VARIABLE] = place.launch
    stdout = _take_stdout()
    farm = open_farm(run, settings, None, ())
    try:
        work = farm.session.for_launch(b"commands", first_reading)
        failures = _print_all(work.lines, _submit(farm, work, options), stdout)
    except (OSError, ValueError, BrokenExecutor) as error:
        farm.session.failure = one_line(str(error))
        if isinstance(error, BrokenExecutor):
            raise OSError(f"{error}. Run it again to go on.") from None
        raise
    except KeyboardInterrupt:
        say("interrupted. Run it again to go on.")
        raise
    if not failures:
        return 0
    verdict = f"{len(failures):,} of {len(work.lines):,} commands failed"
    farm.session.failure = verdict
    say("\n".join([f"{verdict}:", *failures[:MAX_LISTED]]))
    if len(failures) > MAX_LISTED and directory:
        say(f"for the rest: swimpool failures {shlex.quote(directory.path)}")
    return RunState.FAILED


def _settings(workers: int | None, alone: bool) -> Settings:
    settings = read_settings(workers, "127.0.0.1" if alone else None)
    if settings.progress is None and (alone or os.isatty(2)):
        # A bar would overwrite a command's unfinished line, so stdout must lead elsewhere.
        elsewhere = not os.isatty(1) and not stat.S_ISFIFO(os.fstat(1).st_mode)
        settings = replace(settings, progress=os.isatty(2) and elsewhere)
    return replace(settings, alone=alone, restarts=False)


def _check_fit(options: Options, settings: Settings, element: Element | None) -> None:
    """Refuses commands that need more than this host has, since no larger peer will join."""
    if options.needs is None:
        return
    size, has = options.needs.size, allowance(element, os.environ)
    for flag, wanted, most, unit in (
        ("--cpus", size.cpus, max(has.cpus, settings.workers or 0), ""),
        ("--gpus", size.gpus or 0, len(has.gpus), ""),
        ("--memory", size.memory_bytes >> 20, has.memory_bytes >> 20, "M"),
    ):
        if wanted > most:
            raise ValueError(
                f"{flag} asks for {wanted}{unit} for each command, but there are only {most}{unit} "
                "here. Ask for less, or run it as a job array."
            )


def _submit(farm: Farm, work: Work, options: Options) -> Iterator[bytes | BaseException]:
    # With `prefer`, each call is a job of its own, and so is recognised whatever its neighbours.
    options = replace(options, return_errors=True, version=WholeKey(work.key), prefer=_anywhere)
    commands = [command for _, command in work.lines]
    if all_use_workdir(commands):
        options = options.without_duration()
    return farm.map(partial(sh, work.folder), [commands], options, None, None, farm)


def _anywhere(command: str) -> None:
    return None


def _take_stdout() -> int:
    """Returns the real stdout, to be written directly: the peer's copying hides write errors."""
    sys.stdout.flush()
    stdout, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.close(nowhere)
    return stdout


def _print_all(
    lines: list[Line], results: Iterator[bytes | BaseException], stdout: int
) -> list[str]:
    failures = []
    for (number, command), result in zip(lines, results, strict=True):
        if isinstance(result, BaseException):
            failures.append(f"  line {number}: {_shown(command)}\n    {_why(result)}")
            result = result.stdout if isinstance(result, CommandFailed) else b""
        _write(stdout, result)
        _write(1, result)  # the run's copy
    return failures


def _write(fd: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(fd, left) :]
        except BlockingIOError:
            writable = select.poll()  # `select` refuses descriptors from 1,024 up
            writable.register(fd, select.POLLOUT)
            writable.poll()
        except OSError as error:
            raise OSError(error.errno, f"cannot write the output: {error.strerror}") from None


def _why(error: BaseException) -> str:
    if isinstance(error, CommandFailed):
        return _shown(str(error))
    return _shown(str(error).partition("\n")[0].rpartition(") ")[2])  # it names the call first


def _shown(text: str) -> str:
    return one_line(text if len(text) <= MAX_SHOWN_CHARS else text[:MAX_SHOWN_CHARS] + "...")
