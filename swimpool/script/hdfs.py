"""`hdfs_hosts`: a function for `prefer`, made from what `hdfs fsck` says of a path's blocks."""

import contextlib
import locale
import os
import posixpath
import re
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO

from swimpool import notices
from swimpool.process import say
from swimpool.process_tree import kill_family
from swimpool.stealing.resources import host_key
from swimpool.text import printable

SLOW_S = 10.0
PATIENCE_S = 120.0  # for the next part of the listing; the whole of a large one may take longer
LEAST_SHARE = 0.5  # of what the best host holds. Peers treat all the hosts of a call alike.
LOOKUPS_AT_ONCE = 32
TAIL_BYTES = 1 << 16
MAX_MESSAGE_CHARS = 1000

_SCHEME = re.compile(r"(?:hdfs|viewfs|s?webhdfs):(?://[^/]*|(?=/))", re.IGNORECASE)
_FLATTENED = re.compile(r"\w+:/[^/]")  # pathlib makes hdfs:/host/a of hdfs://host/a
# Hadoop 3 puts "replicated: replication=3," or "erasure-coded: policy=RS-6-3-1024k," in the middle.
_FILE = re.compile(r"(.*) \d+ bytes, (?:[\w-]+: ([^,]*), )?\d+ block\(s\)")
_STRIPES = re.compile(r"policy=\D*(\d+)-")
_BLOCK = re.compile(r"\d+\. \S*blk_.* len=(\d+)(.*)")
_ADDRESS = re.compile(r"(\d+\.\d+\.\d+\.\d+):\d+")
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


@dataclass(frozen=True, eq=False)
class HdfsHosts:
    """Gives the hosts of the file or folder that is a call's first argument, the best first."""

    path: str  # as the user gave it
    root: str  # as the NameNode calls it
    hosts: dict[str, tuple[str, ...]] = field(repr=False)

    def __call__(self, /, *args: object, **kwargs: object) -> list[str]:
        for given in args[:1] or kwargs.values():
            if isinstance(given, str | bytes | os.PathLike):
                return self._hosts_of(os.fsdecode(given))
        got = f"is of type {type(args[0]).__name__}" if args else "is missing"
        raise TypeError(
            f"hdfs_hosts({self.path!r}) needs a path as a call's first argument, which {got}. If "
            "the path is elsewhere, pick it out, as in prefer=lambda n, file: hosts(file)."
        )

    def _hosts_of(self, name: str) -> list[str]:
        for meaning in self._meanings(name):
            if (found := self.hosts.get(_normal(meaning))) is not None:
                return list(found)
        notices.warn(
            f"hdfs_hosts({self.path!r}) does not know {name!r}, so calls on this and other such "
            "files run on any host. It knows those below that path that were complete when it "
            "asked. Check the name, or call it later or on a folder further up.",
            about=f"hdfs_hosts unknown {self.path}",
        )
        return []

    def _meanings(self, name: str) -> Iterator[str]:
        path, asked = _plain(name), _plain(self.path)
        if path.startswith("/"):
            yield path
        if f"{path}/".startswith(f"{asked}/"):  # which may be relative, a link or a mount point
            yield self.root + path.removeprefix(asked)
        if not path.startswith("/"):
            yield from (f"{folder}/{path}" for folder in _upwards(self.root, "/"))
        elif _FLATTENED.match(name):
            yield "/" + path[1:].partition("/")[2]


def hdfs_hosts(path: str | os.PathLike[str]) -> HdfsHosts:
    """Asks the `hdfs` client once where the blocks below `path` are. The result is for `prefer`.

        pool.options(prefer=swimpool.hdfs_hosts("/data/run7")).map(count, files)

    It takes a call's first argument for a file or folder below `path`, and ranks the hosts by how
    many of its bytes they hold. Those with less than half as many as the first are left out.

    Raises:
        OSError: There is no client, no such path, or no answer from the NameNode.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"hdfs_hosts takes one path in HDFS, as in '/data/run7', not {path!r:.200}")
    # In a flattened URI, only a port tells a host from a folder.
    given = re.sub(r"^(\w+):/(?=[^/]+:\d+(/|$))", r"\1://", os.fsdecode(path))
    if not given or "\0" in given:
        raise ValueError(f"hdfs_hosts takes a path in HDFS, as in '/data/run7', not {given!r}")
    with tempfile.TemporaryFile() as listing:
        root = _fsck(given, listing)
        listing.seek(0)
        held = _bytes_held((line.decode(errors="replace").rstrip("\n") for line in listing), root)
    names = _names_of(sorted(held[root]))
    return HdfsHosts(given, root, {name: _ranked(each, names) for name, each in held.items()})


def _fsck(path: str, listing: IO[bytes]) -> str:
    """Has the client write to `listing`. Returns the NameNode's own name for the path."""
    # fsck knows no `--`, and has options such as -delete.
    word = f"./{path}" if path.startswith("-") else path
    word += "/" * (_SCHEME.fullmatch(path) is not None)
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
        with client, _waiting_for(f"the NameNode's answer to {shown}"):
            has_ended = _wait(client, listing)
        output, complaints = _tail(listing), _tail(errors)
    # The status tells little: it is 1 for a lost block, and may be 0 for a missing path.
    if verdicts := _VERDICT.findall(output):
        return _normal(verdicts[-1])
    lines = f"{complaints}\n{output}".split("\n")
    said = [line for line in lines if not _NOISE.match(line) and not _is_listed(line)]
    kind, cause = OSError, f"{shown} failed (status {client.returncode}). Try it in a shell."
    if has_ended:
        known = (each[1:] for each in _CAUSES if re.search(each[0], "\n".join(said)))
        kind, cause = next(known, (kind, cause))
        if kind is FileNotFoundError and _FLATTENED.match(path):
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
def _waiting_for(what: str) -> Iterator[None]:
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


def _is_listed(line: str) -> bool:
    return bool(_BLOCK.match(line) or _FILE.match(line)) or line.endswith(" <dir>")


def _bytes_held(lines: Iterable[str], root: str) -> dict[str, Counter[str]]:
    """For each file and folder, how many of its bytes are at each address."""
    held: dict[str, Counter[str]] = defaultdict(Counter, {root: Counter()})
    owners: list[Counter[str]] = []  # the latest file, and the folders that it is in
    stripes = 1
    for line in lines:
        if block := _BLOCK.match(line):
            for address in set(_ADDRESS.findall(block[2])):
                for owner in owners:
                    owner[address] += -(-int(block[1]) // stripes)
        elif line.endswith(" <dir>"):
            held.setdefault(_normal(line.removesuffix(" <dir>")), Counter())
        elif file := _FILE.match(line):
            owners = [held[name] for name in _upwards(_normal(file[1]), root)]
            coded = _STRIPES.match(file[2] or "")
            stripes = int(coded[1]) if coded else 1
    return held


def _names_of(addresses: list[str]) -> dict[str, tuple[str, ...]]:
    """fsck lists addresses, whereas a peer goes by the name of its host."""
    with (
        _waiting_for("the name service to give the host names of HDFS's DataNodes"),
        ThreadPoolExecutor(LOOKUPS_AT_ONCE) as threads,
    ):
        names = dict(zip(addresses, threads.map(_look_up, addresses), strict=True))
    if nameless := [address for address in addresses if not names[address]]:
        notices.warn(
            f"hdfs_hosts found no host name for {len(nameless)} of {len(addresses)} DataNodes, "
            f"such as {nameless[0]}, so no peer is preferred for their data. Have them entered in "
            f"reverse DNS, or in /etc/hosts on {socket.gethostname()}.",
            about="hdfs_hosts nameless",
        )
    return {address: found or (address,) for address, found in names.items()}


def _look_up(address: str) -> tuple[str, ...]:
    if address.startswith("127."):
        return (host_key(socket.gethostname()),)
    try:
        name, aliases, _ = socket.gethostbyaddr(address)
    except OSError:
        return ()
    return tuple(dict.fromkeys(map(host_key, [name, *aliases])))


def _ranked(held: Counter[str], names: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    by_host: Counter[str] = Counter()
    for address, size in sorted(held.items()):
        for name in names[address]:
            by_host[name] += size
    ranks = by_host.most_common()
    return tuple(name for name, size in ranks if size >= LEAST_SHARE * ranks[0][1])


def _plain(name: str) -> str:
    """Without a URI's scheme and host. Like Hadoop, this takes %, ? and # for plain letters."""
    scheme = _SCHEME.match(name)
    return _normal(f"/{name[scheme.end() :]}" if scheme else name)


def _normal(path: str) -> str:
    return posixpath.normpath(path).replace("//", "/")  # normpath keeps two at the start


def _upwards(path: str, top: str) -> Iterator[str]:
    """A path and its folders as far as `top`, or nothing if it lies elsewhere."""
    while f"{path}/".startswith(f"{top.rstrip('/')}/"):
        yield path
        if path == top:
            return
        path = posixpath.dirname(path)


hdfs_hosts.__module__ = "swimpool"
