"""Whom the seed appoints to follow it."""

import math

from swimpool.stealing.protocol.messages import PeerInfo
from swimpool.stealing.seed.followers import Session
from swimpool.stealing.seed.heirs import choose_heirs
from tests.stealing.parts import member

SEED = member(0, "a")


def session(number, host, ends_at=math.inf, unedited=True):
    return Session(member(number, host), 1, info=PeerInfo(unedited, 0.0, ""), ends_at=ends_at)


def heirs(sessions, count, current=()):
    ids = [member(number).id for number in current]
    return [int(heir.label) for heir in choose_heirs(SEED, sessions, ids, count)]


def test_heirs_have_the_launchs_code_another_host_and_the_most_time_left():
    sessions = [session(1, "a"), session(2, "b", 10), session(3, "b", 20), session(4, "c", 5)]
    assert heirs([session(5, "d", unedited=False), *sessions], 5) == [3, 4, 1, 2, 5]


def test_an_heir_gives_way_only_to_one_with_much_more_time():
    assert heirs([session(1, "b", 100), session(2, "c", 200)], 1, current=[1]) == [1]
    assert heirs([session(1, "b", 100), session(2, "c", 9000)], 1, current=[1]) == [2]
