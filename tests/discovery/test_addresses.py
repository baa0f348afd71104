import socket
import subprocess
import sys
from types import SimpleNamespace

import ifaddr
import psutil
import pytest

from swimpool.discovery.addresses import Binding, choose_binding
from swimpool.p2p.wire import MAX_ADDRESSES

LOOPBACK = {"lo": ["127.0.0.1", "::1"]}
NODE = LOOPBACK | {
    "docker0": ["172.17.0.1"],
    "idrac": ["169.254.0.2"],
    "eth0": ["fd00::7", "fe80::7", "10.1.0.7"],
    "eth0:1": ["10.2.0.7"],
    "eth1": ["10.3.0.7"],
    "eth2": [],
    "ib0": ["10.9.0.7"],
}
ALL = ("10.1.0.7", "10.2.0.7", "10.9.0.7", "fd00::7", "172.17.0.1", "169.254.0.2")


@pytest.fixture
def host(monkeypatch):
    """Gives this host other interfaces, of which eth1 is down."""

    def configure(interfaces):
        adapters = [
            ifaddr.Adapter(
                name, name, [ifaddr.IP((a, 0, 0) if ":" in a else a, 24, name) for a in own]
            )
            for name, own in interfaces.items()
        ]
        states = {name: SimpleNamespace(isup=name != "eth1") for name in interfaces}
        monkeypatch.setattr(ifaddr, "get_adapters", lambda: adapters)
        monkeypatch.setattr(psutil, "net_if_stats", lambda: states)

    configure(NODE)
    return configure


@pytest.mark.parametrize(
    ("bind", "port"), [(None, 0), ("", 0), (":4000", 4000), ("0.0.0.0", 0), ("[::]:4000", 4000)]
)
def test_every_usable_address_is_advertised_the_most_promising_first(host, bind, port):
    assert choose_binding(bind) == Binding((), ALL, port)


def test_loopback_is_advertised_only_for_want_of_anything_else(host):
    host(LOOPBACK | {"eth0": ["fe80::7"], "eth1": ["10.3.0.7"]})
    assert choose_binding(None).advertise == ("127.0.0.1", "::1")


def test_many_bridges_do_not_crowd_out_the_real_interface(host):
    host({f"br-{n}": [f"172.18.{n}.1"] for n in range(30)} | {"eth0": ["10.1.0.7"]})
    advertised = choose_binding(None).advertise
    assert (advertised[0], len(advertised)) == ("10.1.0.7", MAX_ADDRESSES)


def test_a_host_without_addresses_says_so(host):
    host({})
    with pytest.raises(ValueError, match="no interface that is up"):
        choose_binding(None)


@pytest.mark.parametrize(
    ("bind", "addresses", "port"),
    [
        ("10.9.0.7", ["10.9.0.7"], 0),
        ("127.0.1.3:80", ["127.0.1.3"], 80),
        ("fd00:0::7", ["fd00::7"], 0),
        ("[fd00::7]", ["fd00::7"], 0),
        ("[fd00::7]:4000", ["fd00::7"], 4000),
        ("ib0:4000", ["10.9.0.7"], 4000),
        ("eth0", ["10.1.0.7", "10.2.0.7", "fd00::7"], 0),
        ("eth0:1", ["10.2.0.7"], 0),
        ("eth0:1:4000", ["10.2.0.7"], 4000),
        ("10.9.1.1/16", ["10.9.0.7"], 0),
        ("fd00::/8:4000", ["fd00::7"], 4000),
        (" docker0, 10.9.0.0/16, ib0:4000 ", ["172.17.0.1", "10.9.0.7"], 4000),
        ("ib7,ib0", ["10.9.0.7"], 0),
    ],
)
def test_a_setting_picks_addresses_and_a_port(host, bind, addresses, port):
    assert choose_binding(bind) == Binding(tuple(addresses), tuple(addresses), port)


@pytest.mark.parametrize(
    ("bind", "cause"),
    [
        ("ib7", "matches 'ib7'"),
        ("eth1", "no interface that is up"),
        ("eth2", "matches 'eth2'"),
        ("node1.example", "matches 'node1.example'"),
        ("10.1.0.8", "matches '10.1.0.8'"),
        ("192.168.0.0/16", "matches '192.168.0.0/16'"),
        ("ib0,10.0.0.0/99", "not a valid address or network"),
        ("10.1.0", "not a valid address or network"),
        ("fe80::7", "link-local"),
        ("ib0:http", "port 'http'"),
        ("ib0:", "port ''"),
        (":65536", "port '65536'"),
        ("ib0:4000,eth0:4001", "only one port"),
        (",", "empty"),
    ],
)
def test_a_bad_setting_names_the_cause_and_the_choices(host, bind, cause):
    with pytest.raises(ValueError, match="SWIMPOOL_BIND") as caught:
        choose_binding(bind)
    assert cause in str(caught.value)
    assert "ib0 (10.9.0.7)" in str(caught.value)


def test_real_loopback_is_found_without_resolving_a_name(monkeypatch):
    for name in ("getaddrinfo", "gethostbyname", "gethostname"):
        monkeypatch.delattr(socket, name)
    assert choose_binding("127.0.0.0/8").listen == ("127.0.0.1",)
    assert choose_binding(None).advertise


def test_importing_loads_no_library():
    code = """
import sys
import swimpool.discovery.addresses, swimpool.discovery.allowance
print(sorted({"ifaddr", "psutil", "trio"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"
