"""What our own launchers have in common: their base classes, and the words of a request."""

import os
import re
import shlex
from collections.abc import Iterable
from typing import ClassVar

from swimpool.launchers.backends.programs import Refusal, job_id, run
from swimpool.store.submissions import JobArray, Submission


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
    """A script that only starts the real one. Others may be able to read the scheduler's copy."""
    return f'#!/bin/sh\nexec /bin/sh {shlex.quote(array.script)} "{index}"\n'


def log_pattern(array: JobArray, index: str) -> str:
    """Where the scheduler's own messages go: nowhere, if it might misread the log's path."""
    plain = re.fullmatch(r"[\w/.+-]+", array.log_prefix, re.ASCII)
    return f"{array.log_prefix}{index}.out" if plain else os.devnull


def indices(array: JobArray) -> str:
    """Such as 1-500%20, where at most 20 run at once."""
    return f"1-{array.count}%{array.at_once}" if array.at_once else f"1-{array.count}"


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

    def accepted(self, array: JobArray, job: str) -> int:
        """How many of the elements that `submit` asked for were granted."""
        return array.count


def accepted(launcher: object, record: Submission) -> int:
    if isinstance(launcher, BuiltIn):
        return launcher.accepted(record.array, record.job)
    return record.array.count


class Batch(BuiltIn):
    """A scheduler that takes one command, with a text on its standard input."""

    id_pattern: ClassVar[str]

    def request(self, array: JobArray) -> tuple[list[str], str]:
        raise NotImplementedError

    def advice(self, array: JobArray, refusal: str) -> str | None:
        """What to do about a refusal whose own words do not tell."""
        return None

    def describe(self, array: JobArray) -> str:
        command, text = self.request(array)
        return f"{shlex.join(command)} <<'END'\n{text}END"

    def submit(self, array: JobArray) -> str:
        command, text = self.request(array)
        try:
            return job_id(self.id_pattern, run(command, text), command[0])
        except Refusal as refusal:
            if advice := self.advice(array, str(refusal)):
                raise Refusal(f"{refusal}\n{advice}") from None
            raise
