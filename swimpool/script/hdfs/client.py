"""Runs the site's `hdfs` client, and says why it has failed."""

import contextlib
import locale
import os
import re
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import IO

from swimpool.process import say
from swimpool.process_tree import kill_family
from swimpool.script.hdfs.listing import is_listed
from swimpool.script.hdfs.paths import FLATTENED, SCHEME, normal
from swimpool.text import printable

SLOW_S = 10.0
PATIENCE_S = 120.0  # for the next part of the listing; the whole of a large one may take longer
TAIL_BYTES = 1 << 16
MAX_MESSAGE_CHARS = 1000

_VERDICT = re.compile(r"^The filesystem under path '(.*)' is (?:HEALTHY|CORRUPT)$", re.MULTILINE)
_NOISE = re.compile(r"\s|$|FSCK |DFSck exiting|Connecting to namenode|.*native-hadoop")
_CAUSES: tuple[tuple[str, type[OSError], str], ...] = (
    (
        r"File does not exist|Path '.*' does not exist",
        FileNotFoundError,
        "HDFS has no such path. Look for it with `hdfs dfs -ls`. Wildcards are not expanded, and a "
        "relative path starts at your home in HDFS.",
    ),
    (
        r"GSSException|Kerberos|KERBEROS\]|AuthenticationException",
        PermissionError,
        "HDFS does not know who you are. Get a ticket with `kinit`.",
    ),
    (
        r"Permission denied: user=",
        PermissionError,
        "you may not read all that is below it. Name a path that you may, or ask its owner.",
    ),
    (
        r"FileSystem is \w+:",
        OSError,
        "the client does not take it for a path in HDFS. Give an hdfs:// URI, or set "
        "HADOOP_CONF_DIR to the folder with the cluster's core-site.xml.",
    ),
    (
        r"Connect(Timeout)?Exception|UnknownHost|NoRouteToHost|StandbyException",
        ConnectionError,
        "the NameNode cannot be reached. Check that it runs, and its address in the URI or in "
        "fs.defaultFS.",
    ),
)


def run_fsck(path: str, listing: IO[bytes]) -> str:
    """Has the client write to `listing`. Returns the NameNode's own name for the path."""
    # fsck knows no `--`, and has options such as -delete.
    word = f"./{path}" if path.startswith("-") else path
    word += "/" * (SCHEME.fullmatch(path) is not None)
    command = ["hdfs", "fsck", word, "-files", "-blocks", "-locations"]
    shown = f"`{printable(shlex.join(command))}`"
    # In any other locale, Java turns the letters that it lacks into question marks.
    utf8 = {} if locale.getencoding().upper() == "UTF-8" else {"LC_ALL": "C.UTF-8"}
    with tempfile.TemporaryFile() as errors:
        try:
            client = subprocess.Popen(
                [each.encode(errors="surrogateescape") for each in command],
                stdin=subprocess.DEVNULL,
                stdout=listing,
                stderr=errors,
                env=os.environ | utf8,
            )
        except OSError as error:
            raise type(error)(
                f"hdfs_hosts cannot start the `hdfs` client on {socket.gethostname()} "
                f"({error.strerror}). Put Hadoop's bin folder on the PATH, or load its module."
            ) from None
        with client, waiting_for(f"the NameNode's answer to {shown}"):
            has_ended = _wait(client, listing)
        output, complaints = _tail(listing), _tail(errors)
    # The status tells little: it is 1 for a lost block, and may be 0 for a missing path.
    if verdicts := _VERDICT.findall(output):
        return normal(verdicts[-1])
    lines = f"{complaints}\n{output}".split("\n")
    said = [line for line in lines if not _NOISE.match(line) and not is_listed(line)]
    kind, cause = OSError, f"{shown} failed (status {client.returncode}). Try it in a shell."
    if has_ended:
        known = (each[1:] for each in _CAUSES if re.search(each[0], "\n".join(said)))
        kind, cause = next(known, (kind, cause))
        if kind is FileNotFoundError and FLATTENED.match(path):
            cause += " Give a URI as a string, since pathlib drops a slash before its host."
    else:
        kind = TimeoutError
        cause = f"{shown} got no answer for {PATIENCE_S:g} s. Check that the NameNode runs."
    words = printable(" ".join(said[-4:]))[-MAX_MESSAGE_CHARS:] or "nothing"
    raise kind(f"hdfs_hosts({path!r}): {cause} The client said: {words}")


def _wait(client: "subprocess.Popen[bytes]", listing: IO[bytes]) -> bool:
    """Waits for as long as the listing grows. Returns whether the client has ended by itself."""
    size, grown_at = 0, time.monotonic()
    try:
        while time.monotonic() - grown_at < PATIENCE_S:
            with contextlib.suppress(subprocess.TimeoutExpired):
                client.wait(min(1.0, PATIENCE_S))
                return True
            if size != (size := os.fstat(listing.fileno()).st_size):
                grown_at = time.monotonic()
        return False
    finally:
        if client.poll() is None:
            kill_family(client.pid)  # a site's `hdfs` may be a script that starts Java


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    timer = threading.Timer(SLOW_S, say, [f"waiting for {what}"])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    return file.read().decode(errors="replace")
