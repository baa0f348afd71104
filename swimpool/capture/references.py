"""Reads the large results that a call has among its arguments."""

from typing import Any

from swimpool.capture.results import Failure, unpack_values
from swimpool.capture.stored import MissingBlob
from swimpool.store import bodies
from swimpool.store.directory import RunDirectory


def value_of(reference: tuple[Any, ...], run: str) -> Any:
    if not run:
        raise MissingBlob("an argument is in the run directory, which this peer does not see")
    (value,), _ = unpack_values(bodies.read(RunDirectory(run), bodies.Reference(*reference)))
    if isinstance(value, Failure):
        raise value.error
    return value
