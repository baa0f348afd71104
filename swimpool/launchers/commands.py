"""What the launchers that drive a scheduler's commands have in common."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from typing import ClassVar

from swimpool.launchers.jobscript import inherited
from swimpool.launchers.protocol import JobArray
from swimpool.process import say

SLOW_S = 10.0
PATIENCE_S = 120.0
MAX_MESSAGE_CHARS = 2000
# A user's defaults for these commands would hide jobs, or ask questions.
_FILTERS = ("SQUEUE_", "SCANCEL_")


class Refusal(OSError):
    """A command ran and failed. The text is its own."""


def run(
    command: Sequence[str],
    text: str = "",
    *,
    patience_s: float = PATIENCE_S,
    with_errors: bool = False,
) -> str:
    """Gives `text` to a command, and returns its output."""
    program = command[0]
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if with_errors else subprocess.PIPE,
            env={k: v for k, v in inherited(os.environ).items() if not k.startswith(_FILTERS)},
        )
    except FileNotFoundError:
        raise OSError(
            f"{program} is not on the PATH of {os.uname().nodename}. Use a host that has it, or "
            "load the scheduler's module."
        ) from None
    with child:
        try:
            try:
                streams = child.communicate(os.fsencode(text), min(SLOW_S, patience_s))
            except subprocess.TimeoutExpired:
                if patience_s <= SLOW_S:
                    raise
                say(f"waiting for {program} to answer")
                streams = child.communicate(timeout=patience_s - SLOW_S)
        except subprocess.TimeoutExpired:
            raise OSError(f"{program} did not answer within {patience_s:g} s") from None
        finally:
            child.kill()
    output, errors = ((data or b"").decode(errors="replace") for data in streams)
    if child.returncode:
        message = f"{errors.strip()}\n{output.strip()}".strip()[-MAX_MESSAGE_CHARS:]
        raise Refusal(f"{program} failed (status {child.returncode}): {message or 'no message'}")
    return output


def query(command: Sequence[str], forgotten: str) -> str:
    """Like `run`, but a complaint that matches `forgotten` is an empty answer."""
    try:
        return run(command)
    except Refusal as refusal:
        if re.search(forgotten, str(refusal), re.IGNORECASE):
            return ""
        raise


def explain(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError) and error.stderr:
        said = error.stderr
        return f"{error} {(said if isinstance(said, str) else os.fsdecode(said)).strip()}"
    plain = isinstance(error, OSError | ValueError)
    return str(error) if plain else f"{type(error).__name__}: {error}"


def job_id(pattern: str, output: str, program: str) -> str:
    """Sites print banners around it."""
    found = re.findall(pattern, output, re.MULTILINE)
    if not found:
        raise OSError(
            f"{program} gave no job id, so look in the queue before you try again. It said: "
            f"{output.strip()[-MAX_MESSAGE_CHARS:] or 'nothing'}"
        )
    return str(found[-1])


def native(array: JobArray) -> list[str]:
    """The user's options, split as a shell would."""
    words = []
    for option in array.options:
        try:
            words += shlex.split(option)
        except ValueError as error:
            raise ValueError(f"--option {option!r} cannot be split into words: {error}") from None
    return words


def given(*pairs: tuple[object, str]) -> list[str]:
    """The words of each template whose value is set. The value stands in for {}."""
    return [word.format(value) for value, template in pairs if value for word in template.split()]


def stub(array: JobArray, index: str) -> str:
    """What the scheduler keeps a copy of, where others may be able to read it."""
    return f'#!/bin/sh\nexec /bin/sh {shlex.quote(array.script)} "{index}"\n'


def log_pattern(array: JobArray, index: str) -> str:
    """Where the scheduler's own remarks go. Each has other ideas about odd characters."""
    plain = re.fullmatch(r"[\w/.+-]+", array.log_prefix, re.ASCII)
    return f"{array.log_prefix}{index}.out" if plain else os.devnull


def minutes(time_s: int | None) -> int | None:
    return time_s and -(-time_s // 60)


def clock(time_s: int | None) -> str | None:
    return f"{time_s // 3600}:{time_s // 60 % 60:02}:{time_s % 60:02}" if time_s else None


def ranges(numbers: Iterable[int]) -> list[str]:
    spans: list[list[int]] = []
    for number in sorted(set(numbers)):
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return [str(first) if first == last else f"{first}-{last}" for first, last in spans]


class BuiltIn:
    """What `swimpool launch` knows about its own launchers, beyond the public protocol."""

    ignores: ClassVar[tuple[str, ...]] = ()  # options that mean nothing here
    supervised: ClassVar[bool] = True  # a scheduler counts CPUs, throttles and keeps the time

    def describe(self, array: JobArray) -> str:
        """What `submit` would do."""
        raise NotImplementedError


class Batch(BuiltIn):
    """A scheduler that takes one command, with a text on its standard input."""

    id_pattern: ClassVar[str]

    def request(self, array: JobArray) -> tuple[list[str], str]:
        raise NotImplementedError

    def describe(self, array: JobArray) -> str:
        command, text = self.request(array)
        return f"{shlex.join(command)} <<'END'\n{text}END"

    def submit(self, array: JobArray) -> str:
        command, text = self.request(array)
        return job_id(self.id_pattern, run(command, text), command[0])
