"""Peers find each other by multicast DNS. Each run has a service type of its own."""

import contextlib
import hashlib
import ipaddress
import random
import threading
from collections.abc import Callable

from cachetools import FIFOCache
from zeroconf import (
    Error,
    ServiceBrowser,
    ServiceInfo,
    ServiceStateChange,
    Zeroconf,
    current_time_millis,
)

from swimpool.discovery.meeting import CONTACTS
from swimpool.p2p.wire import MAX_ADDRESSES, PEER_ID_BYTES, Member

MAX_KNOWN = 4096
MAX_TEXT_BYTES = 64
ANNOUNCE_AGAIN_MS = 5000


def service_type(name: str) -> str:
    """It depends on the name alone: nothing in a record may help to guess the secret."""
    mark = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:10]
    return f"_swim{mark}._tcp.local."


class Mdns:
    def __init__(self, name: str, me: Member, on_found: Callable[[Member], None]) -> None:
        """`on_found` is called, from another thread, with each new contact."""
        self._type = service_type(name)
        self._me = me
        self._on_found = on_found
        self._known: FIFOCache[str, Member] = FIFOCache(MAX_KNOWN)
        self._lock = threading.Lock()
        self._announced_ms = 0.0
        self._mine: ServiceInfo | None = None
        try:
            self._zeroconf = Zeroconf(interfaces=list(me.addresses))
        except (OSError, Error, RuntimeError) as error:
            raise OSError(
                f"cannot use mDNS on {', '.join(me.addresses)}: {error}. SWIMPOOL_BIND picks an "
                "interface, and SWIMPOOL_JOIN=host:port does without multicast."
            ) from None
        ServiceBrowser(self._zeroconf, self._type, handlers=[self._on_change])

    def enter(self) -> None:
        me = self._me
        self._mine = ServiceInfo(
            self._type,
            f"{me.id.hex()}.{self._type}",
            port=me.port,
            server=f"swimpool-{me.id.hex()}.local.",
            parsed_addresses=list(me.addresses),
            properties={
                "host": me.host.encode()[:MAX_TEXT_BYTES],
                "label": me.label.encode()[:MAX_TEXT_BYTES],
            },
        )
        self._announced_ms = current_time_millis()
        # The name is random, so the seconds that probing for a clash takes would be wasted.
        self._zeroconf.register_service(self._mine, cooperating_responders=True)

    def contacts(self) -> list[Member]:
        with self._lock:
            known = list(self._known.values())
        return random.sample(known, min(CONTACTS, len(known)))

    def announce_again(self) -> None:
        """Reaches peers that missed the first announcement, since browsers ask ever less often."""
        if self._mine and current_time_millis() >= self._announced_ms + ANNOUNCE_AGAIN_MS:
            self._announced_ms = current_time_millis()
            with contextlib.suppress(Error):
                self._zeroconf.update_service(self._mine)

    def forget(self, member: Member) -> None:
        """A killed peer stays listed for over an hour, and would crowd out the living."""
        with self._lock:
            self._known.pop(member.id.hex(), None)

    def leave(self) -> None:
        self._zeroconf.close()

    def _on_change(
        self, zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange
    ) -> None:
        key = name.partition(".")[0]
        if key == self._me.id.hex():
            return
        member = None
        if state_change is not ServiceStateChange.Removed:
            with contextlib.suppress(Error, ValueError):
                member = _member(key, zeroconf.get_service_info(service_type, name, timeout=500))
        with self._lock:
            is_new = self._known.pop(key, None) is None
            if member:
                self._known[key] = member
        if member and is_new:
            self._on_found(member)


def _member(key: str, info: ServiceInfo | None) -> Member | None:
    """The peer in a record, if it is valid. Anyone on the network may have written it."""
    peer = bytes.fromhex(key)
    if info is None or not info.port or len(peer) != PEER_ID_BYTES:
        return None
    host, label = (
        "".join(filter(str.isprintable, (info.properties.get(field) or b"").decode()))
        for field in (b"host", b"label")
    )
    addresses = [str(ipaddress.ip_address(address)) for address in info.parsed_addresses()]
    return Member(peer, host, label, tuple(addresses[:MAX_ADDRESSES]), info.port)
