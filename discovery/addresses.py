"""Where a peer listens, and which addresses it tells the others to try.

Addresses come from the interfaces alone. A host's name often resolves to loopback, and a compute
node often has no route outwards to take an address from.
"""

import ipaddress
import re
from dataclasses import dataclass
from typing import TypeAlias

from swimpool.p2p.wire import MAX_ADDRESSES

MAX_PORT = 65535
# Bridges for containers and virtual machines, and tunnels. Other hosts seldom reach these.
UNLIKELY_INTERFACES = re.compile(
    r"lo\d*$|docker|br-|virbr|veth|vboxnet|vmnet|lx[cd]br|podman|cni|flannel|cali|kube|u?tun|tap"
)

_Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Binding:
    listen: tuple[str, ...]  # empty means everywhere
    advertise: tuple[str, ...]  # the most promising first
    port: int  # 0 means any free one


@dataclass(frozen=True)
class _Choice:
    interface: str
    address: _Address

    @property
    def device(self) -> str:
        """The interface without its alias: eth0 for eth0:1."""
        return self.interface.partition(":")[0]

    @property
    def rank(self) -> tuple[bool, bool, bool, int]:
        unlikely = UNLIKELY_INTERFACES.match(self.device) is not None
        return self.address.is_loopback, self.address.is_link_local, unlikely, self.address.version


def choose_binding(bind: str | None) -> Binding:
    """Apply a value of SWIMPOOL_BIND to this host, or raise ValueError.

    The value is a comma-separated list of addresses, interface names and networks, with an
    optional port. Hosts differ, so it is enough that one item of a list exists on this one.
    """
    choices = _host_choices()
    try:
        return _choose((bind or "").strip(), choices)
    except ValueError as error:
        offer = ", ".join(f"{choice.interface} ({choice.address})" for choice in choices)
        setting = f"SWIMPOOL_BIND={bind!r}: " if bind else ""
        raise ValueError(
            f"{setting}{error}. This host has {offer or 'no interface that is up'}. SWIMPOOL_BIND "
            "takes an address, an interface or a network such as 10.1.0.0/16, or several with "
            "commas, and an optional :port ([address]:port for IPv6)."
        ) from None


def _host_choices() -> list[_Choice]:
    import ifaddr

    down = _interfaces_down()
    choices = [
        _Choice(adapter.name, ipaddress.ip_address(ip.ip if isinstance(ip.ip, str) else ip.ip[0]))
        for adapter in ifaddr.get_adapters()
        for ip in adapter.ips
    ]
    usable = [c for c in choices if c.device not in down and not _needs_scope(c.address)]
    return sorted(usable, key=lambda choice: choice.rank)


def _interfaces_down() -> set[str]:
    import psutil  # ifaddr does not report an interface's state

    try:
        return {name for name, stats in psutil.net_if_stats().items() if not stats.isup}
    except OSError:  # some sandboxes refuse to tell; an address too many only loses a race
        return set()


def _needs_scope(address: _Address) -> bool:
    """Such an address means nothing without an interface number, which differs between hosts."""
    return address.version == 6 and address.is_link_local


def _choose(bind: str, choices: list[_Choice]) -> Binding:
    items = [_split_port(item.strip(), choices) for item in bind.split(",")]
    ports = {port for _, port in items if port is not None}
    if len(ports) > 1:
        raise ValueError("a peer has only one port")
    port = ports.pop() if ports else 0
    places = [place for place, _ in items if place]
    if bind and not places and all(given is None for _, given in items):
        raise ValueError("the list is empty")

    if not places or any(place in ("0.0.0.0", "::") for place in places):
        outward = [choice for choice in choices if not choice.address.is_loopback]
        if not choices:
            raise ValueError("there is no address to listen on")
        return Binding((), _first_few([choice.address for choice in outward or choices]), port)

    addresses = _first_few([address for place in places for address in _find(place, choices)])
    if not addresses:
        raise ValueError(f"no interface that is up here matches {' or '.join(map(repr, places))}")
    return Binding(addresses, addresses, port)


def _first_few(addresses: list[_Address]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, addresses)))[:MAX_ADDRESSES]


def _split_port(item: str, choices: list[_Choice]) -> tuple[str, int | None]:
    if bracketed := re.fullmatch(r"\[([^\]]+)\](?::(.*))?", item):
        place, port = bracketed.groups()
    elif ":" not in item or is_network(item) or any(item == c.interface for c in choices):
        place, port = item, None
    else:
        place, _, port = item.rpartition(":")
    if port is None:
        return place, None
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > MAX_PORT:
        raise ValueError(f"the port {port!r} is not a number from 0 to {MAX_PORT}")
    return place, int(port)


def is_network(text: str) -> bool:
    """Whether this is a network or a single address."""
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return True


def _find(place: str, choices: list[_Choice]) -> list[_Address]:
    if not is_network(place):
        if "/" in place or re.fullmatch(r"[0-9.]+", place):
            raise ValueError(f"{place!r} is not a valid address or network")
        return [choice.address for choice in choices if place in (choice.interface, choice.device)]
    network = ipaddress.ip_network(place, strict=False)
    first = network.network_address
    if _needs_scope(first):
        raise ValueError(f"{place!r} is link-local, so other hosts cannot name it")
    if first.is_loopback and first.version == 4 and network.num_addresses == 1:
        return [first]  # all of 127.0.0.0/8 is this host, though only one address is listed
    return [choice.address for choice in choices if choice.address in network]
