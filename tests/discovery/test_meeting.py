"""The contract of a meeting place, for the run directory and for mDNS."""

import os

import pytest

from swimpool.discovery.addresses import choose_binding
from swimpool.discovery.meeting import CONTACTS, network_name, parse_join
from swimpool.discovery.rendezvous import Rendezvous
from swimpool.p2p.wire import Member
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from tests.farm import wait_for
from tests.rigs.harness import in_rig


@pytest.fixture
def meet(kind, tmp_path):
    places = []

    def meet(run, label):
        addresses = choose_binding(os.environ.get("SWIMPOOL_BIND")).advertise
        me = Member(os.urandom(8), "node1", label, addresses, 7000 + len(places))
        if kind == "mdns":
            from swimpool.discovery.mdns import Mdns

            place = Mdns(run, me, lambda _: None)
        else:
            directory = RunDirectory(str(tmp_path / run), Files(print))
            directory.prepare()
            place = Rendezvous(directory, me)
        places.append(place)
        place.enter()
        return me, place

    yield meet
    for place in places:
        place.leave()


@pytest.mark.parametrize("kind", ["directory", pytest.param("mdns", marks=in_rig("hosts"))])
def test_peers_find_a_few_others_of_their_own_run_until_those_leave(meet):
    first, first_place = meet("a", "1")
    _, stranger_place = meet("b", "1")
    second, second_place = meet("a", "2")
    wait_for(lambda: first_place.contacts() == [second])
    wait_for(lambda: second_place.contacts() == [first])
    assert stranger_place.contacts() == []

    second_place.leave()
    wait_for(lambda: first_place.contacts() == [])

    others = {meet("a", str(label))[0] for label in range(CONTACTS + 1)}
    seen = set()

    def has_seen_all():
        contacts = first_place.contacts()
        assert len(contacts) <= CONTACTS
        seen.update(contacts)
        return seen == others

    wait_for(has_seen_all)


def test_names_of_runs():
    assert network_name("mdns://ising/") == network_name("MDNS://ising") == "ising"
    assert network_name("runs/mdns") is None


def test_listed_peers():
    assert parse_join(" node1:7000, [fe80::1]:1\nnode1:7000,") == (("node1", 7000), ("fe80::1", 1))


@pytest.mark.parametrize("text", ["node1", "node1:", ":7000", "node1:0", "node1:65536", "::1:7000"])
def test_a_bad_listing_is_refused(text):
    with pytest.raises(ValueError, match="SWIMPOOL_JOIN lists host:port"):
        parse_join(text)
