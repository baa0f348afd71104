"""An heir's copy of the ledger."""

from swimpool.stealing.claims import Launch
from swimpool.stealing.follower.replica import Replica
from swimpool.stealing.protocol.messages import Copy, Leadership
from tests.stealing.parts import job, member, result

SEED = member(0, "a")
LAUNCH = Launch("1", False, "", (), ())
RESULTS = [result(job("a"), call, call + 1) for call in range(4)]


def test_a_copy_ignores_repeats_gaps_and_other_logs():
    replica = Replica()
    replica.adopt(Leadership(1, SEED, LAUNCH, log=7))
    for position, stop, length in ((0, 2, 2), (1, 3, 3), (4, 4, 3), (0, 1, 3)):
        copy = Copy(7, 1, 0, position, tuple(RESULTS[position:stop]))
        assert replica.on_copy(copy).length == length
    assert replica.on_copy(Copy(8, 1, 0, 3, (RESULTS[3],))) is None
    assert replica.entries == RESULTS[:3]


def test_an_heir_resends_what_the_new_seed_did_not_inherit():
    replica = Replica()
    replica.keep(7, 0, RESULTS[:])
    assert (
        replica.adopt(Leadership(2, SEED, LAUNCH, log=8, parent_log=7, inherited=3)) == RESULTS[3:]
    )
    assert (
        replica.adopt(Leadership(3, SEED, LAUNCH, log=9, parent_log=1, inherited=3)) == RESULTS[:3]
    )
