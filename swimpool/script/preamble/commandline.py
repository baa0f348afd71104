"""How a launch's script was started, as its first seed records it for the other elements."""

import contextlib
import json
import os
import sys
from typing import NamedTuple

from swimpool.capture import start
from swimpool.discovery.schedulers import Element
from swimpool.script.preamble.masks import masked
from swimpool.stealing.ids import digest
from swimpool.store import notes
from swimpool.store.directory import RunDirectory
from swimpool.store.files import content_of, names_in

FOLDER = "commandlines"
MAX_BYTES = 1 << 20  # a longer record is not read, which only costs the checks that rest on it


class CommandLine(NamedTuple):
    label: str  # of the seed
    program: str  # the script's file name or its module, masked like the arguments
    script: str  # its path
    arguments: list[str]
    masked_arguments: list[str]  # with a mask over what differs between elements by accident
    masked_script: str  # a digest of its text, and of its path with such a mask
    is_certain: bool  # this command line can lead nowhere but to this run
    named: str | None  # the text of `run=`
    lines: list[str]  # of the script, on its route to `Pool()`
    setting: list[str]  # see `setting`
    home: str  # the working directory at `Pool()`
    sources: dict[str, str]  # a digest for the path of the script and of each local module
    files: dict[str, str]  # the same for what those modules read
    warnings: list[str]  # that concern each element

    def has_our_arguments(self, element: Element | None) -> bool:
        are_equal = self.arguments == list(start.arguments[1:])
        return are_equal or self.masked_arguments == masked_arguments(element)


def masked_arguments(element: Element | None) -> list[str]:
    """A bare index is meant to differ, even if it happens to equal the job's id."""
    label = element.label if element else ""
    return [word if word == label else masked(word, element) for word in start.arguments[1:]]


def program(element: Element | None) -> str:
    """It is known even while `python -m` imports the packages above the module."""
    before = sys.orig_argv[: len(sys.orig_argv) - len(start.arguments) + 1]
    return masked(os.path.basename(before[-1]).removeprefix("-m"), element) if before else ""


def setting() -> list[str]:
    """What decides which files the script imports."""
    return [sys.prefix, start.environment().get("PYTHONPATH", ""), start.first_folder]


def write(directory: RunDirectory, launch: str, line: CommandLine) -> None:
    """Best effort. If it fails, the next seed tries again."""
    fields = json.dumps(line._asdict())
    notes.write(directory, directory.inner(FOLDER, _name(launch)), fields.encode())


def read(directory: RunDirectory, launch: str) -> CommandLine | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(ValueError, TypeError, KeyError):
        if has_any(directory) and _name(launch) in names_in(directory.inner(FOLDER)):
            fields = json.loads(content_of(directory.inner(FOLDER, _name(launch)), MAX_BYTES))
            return CommandLine._make(fields[name] for name in CommandLine._fields)
    return None


def has_any(directory: RunDirectory) -> bool:
    """It only lists folders: on NFS, looking up a name too early hides it for a minute."""
    paths = directory.path, directory.inner(), directory.inner(FOLDER)
    return all(name in names_in(parent) for parent, name in map(os.path.split, paths))


def _name(launch: str) -> str:
    return digest(os.fsencode(launch)).hex()
