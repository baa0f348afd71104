"""Parses what names a run that has no directory: mdns://name and SWIMPOOL_JOIN."""

import os
import re

CONTACTS = 3  # random peers to try at a time. They may be dead; only a handshake proves them.
MDNS_SCHEME = "mdns://"
UNNAMED_RUN = f"{MDNS_SCHEME}swimpool"  # for SWIMPOOL_JOIN without SWIMPOOL_RUN
MAX_LISTED = 64


def network_name(run: str) -> str | None:
    """The name in `mdns://name`, or None if `run` is not of that form."""
    if not run.lower().startswith(MDNS_SCHEME):
        return None
    name = run[len(MDNS_SCHEME) :].rstrip("/")
    if not name:
        raise ValueError(f"{run!r} lacks the run's name, as in mdns://sweep1")
    return name


def parse_join(text: str) -> tuple[tuple[str, int], ...]:
    """The hosts and ports in SWIMPOOL_JOIN."""
    places = []
    for item in filter(None, re.split(r"[,\s]+", text)):
        found = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\[\]]+)):([0-9]{1,5})", item)
        if not found or not 0 < int(found[3]) < 65536:
            raise ValueError(
                f"SWIMPOOL_JOIN lists host:port or [IPv6 address]:port, not {item!r}. "
                "SWIMPOOL_BIND=:7000 gives a peer a fixed port."
            )
        places.append((found[1] or found[2], int(found[3])))
    if len(places) > MAX_LISTED:
        raise ValueError(f"SWIMPOOL_JOIN lists {len(places)} peers; {MAX_LISTED} are plenty")
    return tuple(dict.fromkeys(places))


def listed_peers() -> tuple[tuple[str, int], ...]:
    return parse_join(os.environ.get("SWIMPOOL_JOIN", ""))
