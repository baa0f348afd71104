"""The layout of a function's blob: a header, and then the pickles of its bundle.

The header is what a worker must know before it can unpickle the function. It is one pickled tuple
of built-in values, to which a field may be added at the end, with a default.
"""

import io
import pickle
import sys
from typing import Any, NamedTuple

from swimpool.capture import stored
from swimpool.capture.pickling.steps import PROTOCOL

CHANGES = "changes"  # the key of a pickle that holds changes to local modules
SOURCES_VARIABLE = "_SWIMPOOL_SOURCES"  # where this element finds the files of its run's launches


class LaunchFacts(NamedTuple):
    """What the workers of a shared run know of its launch. A header has it as a plain tuple."""

    folder: str | None  # of its files, below the folder in SOURCES_VARIABLE
    arguments: tuple[str, ...]
    began_s: float
    preset: dict[str, Any]  # the environment variables that the script has set above `Pool()`
    preset_by: str  # a digest of the code that has set them
    home: str = ""  # the script's working directory at `Pool()`
    installation: tuple[str, ...] = ()  # the entries of its sys.path that belong to its Python


class ChildKeys(NamedTuple):
    """With these a call fingerprints its children, and leaves out its own code."""

    context: bytes  # all that counts besides their code and their arguments
    fallback: bytes  # stands for a local module that is not listed
    modules: dict[str, bytes]  # the fingerprints of local modules


class Header(NamedTuple):
    paths: list[str]  # sys.path
    # Only stored runs have these, in place of `code`: name, path, is a package, blob.
    sources: list[tuple[str, str, bool, bytes]]
    initializer: tuple[Any, ...] | None  # the arguments of `Loader._initializer`
    code: bytes = b""  # a blob with the pins, and the circumstances of the script's imports
    values: dict[str, Any] | None = None  # of the script's process
    classes: tuple[tuple[str, bytes, bytes], ...] = ()  # name, blob and key of each spare class
    launch: tuple[Any, ...] | None = None  # see `LaunchFacts`
    key: bytes = b""  # under which dependencies are recorded
    covered: tuple[str, ...] = ()  # the local modules that are part of that key
    constants: dict[str, dict[str, int]] | None = None  # checksums of what their imports computed
    registrars: tuple[str, ...] = ()  # local modules to import first, since they extend libraries
    preset_read: tuple[str, ...] = ()  # those of the launch's variables that the function may read
    packages: tuple[tuple[str, str], ...] = ()  # the installed ones in its key, with their versions
    edition: int = 0  # makes it a new function to peers that could not load it
    pool: object = None  # tells its pool from the script's others
    blobs: tuple[bytes, ...] = ()  # all that the fields above lead to
    child_keys: tuple[Any, ...] | None = None  # see `ChildKeys`

    def pack(self) -> bytes:
        return pickle.dumps(tuple(self), PROTOCOL)

    @classmethod
    def read(cls, file: io.BytesIO) -> "Header":
        return cls(*pickle.load(file))


def load_bundle(file: io.BytesIO, scope: stored.Scope) -> tuple[Any, list[Any]]:
    """Loads a bundle's root and its changes to modules. The scope's script becomes `__main__`."""
    main = sys.modules["__main__"] = scope.module("__main__")
    reader, changes, start = stored.Reader(file, scope), [], file.tell()
    end = file.seek(0, io.SEEK_END)
    file.seek(start)
    (root,) = reader.load()
    while file.tell() < end:  # what the arguments need, or changes
        if type(more := reader.load()) is dict:
            changes += more[CHANGES]
    for name, definition in scope.definitions.items():
        module, _, qualname = name.partition(":")
        if module == "__main__" and qualname.isidentifier():
            vars(main).setdefault(qualname, definition)
    return root, changes
