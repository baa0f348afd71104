import itertools

import pytest

from swimpool.p2p.swim.messages import Record, State
from swimpool.p2p.swim.settings import (
    Settings,
    confirmations_wanted,
    contacts_interval_s,
    repair_interval_s,
    retransmits,
    retry_interval_s,
    suspicion_stretch,
    suspicion_timeout_s,
    sync_interval_s,
)
from tests.p2p.swim.network import make_member

DEFAULT = Settings()


def test_precedence_is_by_incarnation_then_state_then_proof_then_witnesses():
    member = make_member(0)
    rising = [
        record
        for incarnation in (0, 1, 1000)
        for record in (
            Record(member, incarnation),
            *(Record(member, incarnation, State.SUSPECT, False, (b"w",) * n) for n in range(4)),
            Record(member, incarnation, State.DEAD),
            Record(member, incarnation, State.DEAD, True),
            Record(member, incarnation, State.LEFT, True),
        )
    ]
    assert all(a.rank < b.rank for a, b in itertools.pairwise(rising))


def test_no_number_of_witnesses_outranks_a_death():
    member = make_member(0)
    crowd = Record(member, 0, State.SUSPECT, False, (b"w",) * 50)
    assert crowd.rank < Record(member, 0, State.DEAD).rank


@pytest.mark.parametrize(("members", "expected"), [(1, 4), (10, 4), (100, 8), (1000, 12)])
def test_the_suspicion_timeout_grows_with_the_logarithm(members, expected):
    assert suspicion_timeout_s(DEFAULT, members) == pytest.approx(expected)
    assert suspicion_timeout_s(Settings(period_s=2), members) == pytest.approx(2 * expected)


@pytest.mark.parametrize(
    ("members", "suspects", "healthy", "expected"),
    [(2, 1, True, 0), (3, 1, True, 1), (100, 1, True, 2), (100, 2, True, 0), (100, 50, False, 2)],
)
def test_confirmations_are_wanted_only_where_they_can_come(members, suspects, healthy, expected):
    assert confirmations_wanted(members, suspects, healthy) == expected


def test_confirmations_shorten_a_suspicion():
    stretches = [suspicion_stretch(DEFAULT, n, 2) for n in range(4)]
    assert stretches == pytest.approx([6, 2.845, 1, 1], abs=0.001)
    assert suspicion_stretch(DEFAULT, 0, 0) == 1


@pytest.mark.parametrize(("members", "expected"), [(1, 4), (9, 4), (10, 8), (1000, 16)])
def test_retransmits_grow_with_the_logarithm(members, expected):
    assert retransmits(DEFAULT, members) == expected


@pytest.mark.parametrize(("members", "expected"), [(1, 30), (32, 30), (33, 60), (1000, 180)])
def test_large_groups_exchange_tables_less_often(members, expected):
    assert sync_interval_s(DEFAULT, members) == expected


def test_a_wide_gap_between_tables_is_repaired_sooner():
    assert repair_interval_s(DEFAULT, 1000, 995, 600) == 30
    assert repair_interval_s(DEFAULT, 1000, 500, 600) == 2
    assert repair_interval_s(DEFAULT, 500, 1000, 600) == 2


def test_a_young_peer_repairs_small_gaps_sooner():
    assert [repair_interval_s(DEFAULT, 1000, 999, age_s) for age_s in (0, 16, 60)] == [2, 8, 30]


@pytest.mark.parametrize("members", [2, 10, 1000])
def test_the_load_of_a_whole_group_on_the_dead_and_on_the_disk_is_bounded(members):
    assert members / retry_interval_s(DEFAULT, members) <= 1
    assert members / contacts_interval_s(DEFAULT, members, 0) <= 0.25


def test_a_lone_peer_looks_for_contacts_less_and_less_often():
    assert [contacts_interval_s(DEFAULT, 1, s) for s in (0, 20, 1e6)] == [1, 5, 15]


def test_an_ack_timeout_beyond_the_period_is_refused():
    with pytest.raises(ValueError, match="between 0 and period_s"):
        Settings(period_s=0.2)
