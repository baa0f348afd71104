"""`hdfs_hosts`: a function for `prefer`, made from what `hdfs fsck` says of a path's blocks."""

import os
import re
import socket
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from swimpool import notices
from swimpool.script.hdfs.client import run_fsck, waiting_for
from swimpool.script.hdfs.listing import bytes_held
from swimpool.script.hdfs.paths import FLATTENED, normal, plain, upwards
from swimpool.stealing.resources import host_key

LEAST_SHARE = 0.5  # of what the best host holds. Peers treat all the hosts of a call alike.
LOOKUPS_AT_ONCE = 32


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
            if (found := self.hosts.get(normal(meaning))) is not None:
                return list(found)
        notices.warn(
            f"hdfs_hosts({self.path!r}) does not know {name!r}, so calls on this and other such "
            "files run on any host. It knows those below that path that were complete when it "
            "asked. Check the name, or call it later or on a folder further up.",
            about=f"hdfs_hosts unknown {self.path}",
        )
        return []

    def _meanings(self, name: str) -> Iterator[str]:
        path, asked = plain(name), plain(self.path)
        if path.startswith("/"):
            yield path
        if f"{path}/".startswith(f"{asked}/"):  # which may be relative, a link or a mount point
            yield self.root + path.removeprefix(asked)
        if not path.startswith("/"):
            yield from (f"{folder}/{path}" for folder in upwards(self.root, "/"))
        elif FLATTENED.match(name):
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
        root = run_fsck(given, listing)
        listing.seek(0)
        held = bytes_held((line.decode(errors="replace").rstrip("\n") for line in listing), root)
    names = _names_of(sorted(held[root]))
    return HdfsHosts(given, root, {name: _ranked(each, names) for name, each in held.items()})


def _names_of(addresses: list[str]) -> dict[str, tuple[str, ...]]:
    """fsck lists addresses, whereas a peer goes by the name of its host."""
    with (
        waiting_for("the name service to give the host names of HDFS's DataNodes"),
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


hdfs_hosts.__module__ = "swimpool"
