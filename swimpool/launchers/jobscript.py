"""The shell script that every element runs. No scheduler ever parses the user's arguments."""

import json
import os
from collections.abc import Mapping
from shlex import join, quote

from swimpool.launchers import startup as starting
from swimpool.launchers.startup import Command, Startup
from swimpool.launchers.variables import exportable, functions
from swimpool.settings import LABEL_VARIABLE, LAUNCH_FOLDER_VARIABLE
from swimpool.store import elements
from swimpool.store.directory import RunDirectory

KILL_AFTER_S = 30

_SCHEDULER_FIRST = ("TMPDIR", "TMP", "TEMP")
_NEEDS = "# Each host needs "


def render(
    startup: Startup,
    command: Command,
    variables: Mapping[str, str],
    log_prefix: str,
    label_prefix: str,
    enforced_s: int | None,
    ended_mark: str | None,
    noted_in: tuple[RunDirectory, str] | None,
) -> str:
    """The script takes the element's index and, optionally, an address to bind to.

    `noted_in` has the run directory and the launch, for the note that the element has started.
    """
    logs, needed = os.path.dirname(log_prefix), [os.getcwd()]
    if os.path.isabs(startup.interpreter) and not starting.needs_bash(startup):
        needed.append(startup.interpreter)  # otherwise it may appear only in the later steps
    lines = [
        "#!/bin/sh",
        _NEEDS + json.dumps(needed),
        f"(umask 077 && mkdir -p {quote(logs)})",
        f'exec >>{quote(log_prefix)}"$1".out 2>&1',
    ]
    label = f'"{label_prefix}$1"'
    if noted_in:
        log = f'{quote(os.path.basename(log_prefix))}"$1".out'
        lines.append(elements.start_in_shell(*noted_in, label, log))
    lines.append(f"cd {quote(os.getcwd())} || exit 1")
    if ended_mark:  # with no run directory to tell it, a late element would begin the run again
        lines.append(
            f"[ ! -e {quote(ended_mark)} ] || {{ echo 'swimpool: the run has ended'; exit 0; }}"
        )
    for name, value in exportable(variables).items():
        unless_set = f'[ -n "${name}" ] || ' * (name in _SCHEDULER_FIRST)
        lines.append(f"{unless_set}export {name}={quote(value)}")
    lines += [
        f"export {LABEL_VARIABLE}={label}",
        '[ -z "$2" ] || export SWIMPOOL_BIND="$2"',
    ]
    # By exec, so that a signal for the job's shell reaches the script.
    start = "exec " + f"timeout -k {KILL_AFTER_S} {enforced_s} " * bool(enforced_s)
    script = starting.bash_script(startup, command, functions(variables), logs)
    end = f"END_{os.urandom(16).hex()}"
    by_bash = f"{start}{join(starting.bash(startup))} <<'{end}'\n{script}{end}"
    if starting.needs_bash(startup):
        lines.append(by_bash)
    else:
        if functions(variables):  # only bash can export them, and only bash has a use for them
            lines.append(f"! command -v bash >/dev/null || {by_bash}")
        lines.append(f"{start}{join(starting.python_words(startup, command))} </dev/null")
    return "\n".join(lines) + "\n"


def needed_paths(text: str) -> list[str]:
    """What a host must have before it can run this script."""
    return list(json.loads(text.split("\n", 2)[1].removeprefix(_NEEDS)))


def needs_no_folder(text: str) -> bool:
    """Whether this script is for a run by mDNS, whose hosts need not see where it was saved."""
    return f"\nexport {LAUNCH_FOLDER_VARIABLE}=" in text


def save(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(os.fsencode(text))
        file.flush()
        os.fsync(file.fileno())


def load(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())
