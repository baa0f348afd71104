"""Lists of hosts for ssh: `[user@]host[:port] [bind address]`, once for each peer."""

import json
import re
import unicodedata
from dataclasses import dataclass

from swimpool.discovery.addresses import MAX_PORT, is_network

MAX_FILE_BYTES = 4 << 20
MAX_REPEATS = 4096
_LOGIN = re.compile(
    r"(?:(?P<user>\w[\w.@\\-]*)@)?"
    r"(?:(?P<name>\w[\w.-]*)|\[(?P<six>[0-9a-fA-F:.]*:[0-9a-fA-F:.]*)\])(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)
# Any other word after a host is more likely to be a second host, or a count.
_INTERFACE = re.compile(
    r"lo\d?|(eth|em|ib|bond|team|br|hsn|vlan|wg|tun|p)\d\S*|(en|ib|wl)[opsx]?\d\S*"
)


@dataclass(frozen=True)
class Host:
    login: str  # [user@]host
    port: int = 0  # 0 leaves it to ssh's settings
    bind: str = ""


def read_hosts(path: str) -> list[Host]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read the host file {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is too large for a list of hosts")
    text = data.decode(json.detect_encoding(data), "replace")  # only comments go beyond ASCII
    hosts = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            hosts += parse_hosts(line.partition("#")[0])
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not hosts:
        raise ValueError(f"{path} names no host. Write one on each line.")
    return hosts


def parse_hosts(text: str) -> list[Host]:
    """Commas separate hosts. `4*node1` and `node1 slots=4` stand for four repeats."""
    visible = "".join(c for c in text if unicodedata.category(c) != "Cf" and c != "\x1a")
    entries = (entry.strip().strip("\"'").strip() for entry in re.split("[,;]", visible))
    return [host for entry in entries if entry for host in _parse_entry(entry)]


def _parse_entry(entry: str) -> list[Host]:
    rest, repeats = entry, 1
    for pattern in (r"^(\d{1,9})\s*\*\s*", r"\sslots\s*=\s*(\d{1,9})(?!\S)"):
        if found := re.search(pattern, rest):
            rest, repeats = rest[: found.start()] + rest[found.end() :], repeats * int(found[1])
    first, *more = rest.split() or [""]
    login = _LOGIN.fullmatch(first) or _LOGIN.fullmatch(re.sub(r"([^@]+)$", r"[\1]", first))
    problem = ""
    if not login or first.isdecimal() or (login["six"] and not is_network(login["six"])):
        problem = f"{first!r} is not a host"
    elif login["port"] and not 0 < int(login["port"]) <= MAX_PORT:
        problem = f"{login['port']} is not a port"
    elif not 0 < repeats <= MAX_REPEATS:
        problem = f"a count must be from 1 to {MAX_REPEATS}"
    elif len(more) > 1 or (more and not _is_bind(more[0])):
        problem = f"{' '.join(more)!r} is not an address or an interface to bind to"
    if problem or not login:
        raise ValueError(
            f"{problem}, in {entry[:200]!r}. Write [user@]host[:port] [bind address], with commas "
            "or new lines between hosts, and repeat a host for more peers."
        )
    user = f"{login['user']}@" if login["user"] else ""
    host = Host(user + (login["name"] or login["six"]), int(login["port"] or 0), "".join(more))
    return [host] * repeats


def _is_bind(text: str) -> bool:
    bare = re.sub(r":\d{1,5}$", "", text).strip("[]")
    return not bare or is_network(text) or is_network(bare) or bool(_INTERFACE.fullmatch(bare))
