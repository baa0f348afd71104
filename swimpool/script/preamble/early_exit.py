"""Ends an element of a run that is over at `import swimpool`, before it can touch a file.

The variables of a job reach every program in it, so they prove nothing. A process is taken for an
element only if the launch's first seed has recorded that very command line as leading to this run.
In any doubt the script goes on, and `Pool()` decides.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import NoReturn

from swimpool import notices, process
from swimpool.capture import start
from swimpool.capture.sources import imports
from swimpool.discovery.schedulers import Element, detect
from swimpool.script import find_run
from swimpool.script.preamble import commandline
from swimpool.script.preamble.commandline import CommandLine
from swimpool.settings import LABEL_VARIABLE, VERSIONS, run_directory
from swimpool.stealing.claims import Claim, Ending
from swimpool.stealing.ids import digest
from swimpool.store.directory import RunDirectory

MAX_CANDIDATES = 8  # of each kind

_NAMED_RUN = re.compile(rb"""\brun\s*=\s*["']([^"'\\\n:]+)["']""")


def leave_if_ended() -> None:
    element = detect(os.environ)
    launch = find_run.given_launch(element)
    is_child_of_peer = find_run.TAKEN_VARIABLE in os.environ and not launch
    if is_child_of_peer or _is_forked() or sys.flags.inspect:
        return
    with contextlib.suppress(OSError, ValueError):  # if it matters, `Pool()` says so
        for path, named in _candidates(element, launch):
            directory = RunDirectory(run_directory(path))
            if commandline.has_any(directory):
                _consider(directory, named, element, launch)


def _is_forked() -> bool:
    multiprocessing = sys.modules.get("multiprocessing.process")
    return bool(multiprocessing and multiprocessing.parent_process())


def _candidates(element: Element | None, launch: str | None) -> Iterator[tuple[str, str | None]]:
    """The runs that the script may come to, each with the text of `run=` that would name it."""
    script = start.script()
    for named in _NAMED_RUN.findall(script.text)[:MAX_CANDIDATES] if script else ():
        yield os.fsdecode(named), os.fsdecode(named)
    if given := find_run.given_run():
        yield given, None
    elif element and launch and launch == element.launch:
        if script:
            yield find_run.default_directory(script.path, element, launch), None
        elif start.arguments[0] == "-m":  # it is still importing the packages above the module
            yield from ((path, None) for path in find_run.runs_of_array(element)[:MAX_CANDIDATES])


def _consider(
    directory: RunDirectory, named: str | None, element: Element | None, launch: str | None
) -> None:
    from swimpool.store.terms import Terms

    directory.check()
    if (claim := Terms(directory).latest()) is None:
        return
    if not (launch in claim.closed if launch else _has_finished(claim)):
        return
    # A launch that only joined another has no record of its own.
    line = commandline.read(directory, launch or "") or commandline.read(directory, claim.launch.id)
    if line is None or not _is_ours(line, named, element):
        return
    if launch or _is_unchanged(directory, claim, line):
        _leave(directory, claim, line, launch)


def _has_finished(claim: Claim) -> bool:
    """By hand, a run that has failed or was stopped is begun again."""
    return claim.end is not None and claim.end.how is Ending.FINISHED


def _is_ours(line: CommandLine, named: str | None, element: Element | None) -> bool:
    """The script may have been edited while this element was queued, but not on its route."""
    script = start.script()
    if script is None and start.arguments[0] != "-m":
        return False
    source = script.text if script else imports.read(line.script) or b""
    text = source.decode(errors="replace")
    return (
        line.is_certain
        and (line.program, line.named) == (commandline.program(element), named)
        and line.has_our_arguments(element)
        and set(line.lines) <= {each.strip() for each in text.splitlines()}
    )


def _is_unchanged(directory: RunDirectory, claim: Claim, line: CommandLine) -> bool:
    """By hand, a script whose code or data has changed is a new launch."""
    from swimpool.capture.sources.project import digest_of
    from swimpool.script.replay.pinning import is_outdated

    script = start.script()
    sources = {path: digest(imports.read(path) or b"").hex() for path in line.sources}
    return (
        (line.setting, claim.launch.versions) == (commandline.setting(), VERSIONS)
        and line.arguments == list(start.arguments[1:])
        and (script is None or script.path == line.script)
        and line.sources == sources
        and line.files == {path: digest_of(path).hex() for path in line.files}
        and not is_outdated(directory, claim.launch.id, line.home)
    )


def _leave(
    directory: RunDirectory, claim: Claim, line: CommandLine, launch: str | None
) -> NoReturn:
    """Exits without unwinding, so that no `finally:` of the script overwrites the answer."""
    from swimpool.store import elements
    from swimpool.store.publishing import publish

    label, status = os.environ.get(LABEL_VARIABLE, ""), 0
    if launch and label:
        elements.note_arrival(directory, launch, label)
    try:
        if claim.end:
            publish(directory, claim)  # the last element may have died while it did that
        process.say(_verdict(directory, claim, by_hand=launch is None))
    except OSError as error:
        process.say(str(error))
        status = 1
    for warning in line.warnings:
        notices.say(warning)
    process.flush_streams()
    os._exit(status)


def _verdict(directory: RunDirectory, claim: Claim, *, by_hand: bool) -> str:
    from swimpool.store.resuming import rerun_hint

    name = f"the run in {directory.path}"
    if claim.end is None:
        return f"this element's launch has ended, and a later one has {name}"
    if claim.end.how is Ending.STOPPED:
        return f"{name} was stopped"
    if claim.end.how is Ending.FAILED:
        return f"{name} has failed: {claim.end.reason}"
    hint = rerun_hint(directory.path) if by_hand else ""
    return f"the run has finished already; its output is {directory.stdout}{hint}"
