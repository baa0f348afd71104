"""What users may rely on. public_surface.txt may gain lines, but never lose or change one."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import click

import swimpool
from swimpool import multiprocessing
from swimpool.cli import main
from swimpool.launchers.joiners import Keywords as LaunchKeywords
from swimpool.script.as_completed import AsCompleted
from swimpool.script.futures import PoolFuture
from swimpool.script.options import Keywords
from swimpool.settings import read_settings
from swimpool.views.calls import Call

ROOT = Path(__file__).parents[1]
PROMISED = Path(__file__).with_name("public_surface.txt").read_text().splitlines()


def parameters(name, function):
    yield name
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and each.annotation is not typing.Never:  # which takes nothing
            place = "keyword" if each.kind >= each.KEYWORD_ONLY else at
            bare = each.replace(annotation=each.empty)
            yield f"{name} {place}: {bare}"


def members(cls):
    for name, member in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_"):
            yield from parameters(f"{cls.__name__}.{name}", member)
    if dataclasses.is_dataclass(cls):
        yield from (f"{cls.__name__}.{field.name}" for field in dataclasses.fields(cls))
    yield from (f"{cls.__name__}.{name}" for name in getattr(cls, "_fields", ()))


def surface():
    yield from (f"swimpool.{name}" for name in swimpool.__all__)
    yield from parameters("Pool", swimpool.Pool)
    for name in ("results", "checkpoint", "restore", "workdir", "check_resume", "hdfs_hosts"):
        yield from parameters(name, getattr(swimpool, name))
    for cls in (swimpool.Pool, swimpool.Launcher, swimpool.JobArray, AsCompleted, Call):
        yield from members(cls)
    yield from parameters("Future.abort", PoolFuture.abort)
    yield from (f"multiprocessing.{name}" for name in multiprocessing.__all__)
    ported = (
        *parameters("Pool", multiprocessing.Pool),
        *members(multiprocessing.Pool),
        *members(multiprocessing.AsyncResult),
    )
    yield from (f"multiprocessing.{line}" for line in ported)
    yield from (f"Pool.options keyword: {name}" for name in Keywords.__annotations__)
    yield from (f"Pool.launch keyword: {name}" for name in LaunchKeywords.__annotations__)
    for name, command in main.commands.items():
        yield f"swimpool {name}"
        for each in command.params:
            if not getattr(each, "hidden", False):
                is_option = isinstance(each, click.Option)
                for word in (
                    [*each.opts, *each.secondary_opts] if is_option else [each.name.upper()]
                ):
                    yield f"swimpool {name} {word}"
    source = "".join(path.read_text() for path in ROOT.glob("swimpool/**/*.py"))
    yield from re.findall(r"\bSWIMPOOL_[A-Z_]+\b", source)
    read = re.findall(r'\("(\w+)"', inspect.getsource(read_settings))
    yield from (f"SWIMPOOL_{name.upper()}" for name in read)


def test_nothing_that_was_promised_is_gone_and_nothing_is_public_by_accident():
    assert sorted(set(surface())) == PROMISED


def test_every_variable_and_flag_is_documented():
    manual = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    names = {line.split()[-1] for line in PROMISED if re.search(r"^SWIMPOOL_| --", line)}
    assert {name for name in names if not re.search(rf"{name}\b", manual)} == set()
