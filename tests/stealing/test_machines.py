"""Heirs, their copies, lifelines, reports and the watch on the disk, each alone."""

import math

import pytest

from swimpool.stealing.balancing.thief import lifelines
from swimpool.stealing.claims import Launch
from swimpool.stealing.election.disk_watchdog import DiskWatchdog
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.follower.replica import Replica
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Append, ReadLedger, Spill
from swimpool.stealing.protocol.events import LedgerRead
from swimpool.stealing.protocol.messages import Ack, Copy, Leadership, PeerInfo
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.followers import Session
from swimpool.stealing.seed.heirs import choose_heirs
from swimpool.stealing.seed.log import DirectoryLog
from swimpool.stealing.settings import DURABILITY, ELECTION
from tests.stealing.parts import job, member, result

SEED = member(0, "a")
LAUNCH = Launch("1", False, "", (), ())
RESULTS = [result(job("a"), call, call + 1) for call in range(4)]


def session(number, host, ends_at=math.inf, unedited=True):
    return Session(member(number, host), 1, info=PeerInfo(unedited, 0.0, ""), ends_at=ends_at)


def heirs(sessions, count, current=()):
    ids = [member(number).id for number in current]
    return [int(heir.label) for heir in choose_heirs(SEED, sessions, ids, count)]


def test_heirs_unedited_are_on_other_hosts_and_have_most_time_left():
    sessions = [session(1, "a"), session(2, "b", 10), session(3, "b", 20), session(4, "c", 5)]
    assert heirs([session(5, "d", unedited=False), *sessions], 5) == [3, 4, 1, 2, 5]


def test_an_heir_gives_way_only_to_one_with_much_more_time():
    assert heirs([session(1, "b", 100), session(2, "c", 200)], 1, current=[1]) == [1]
    assert heirs([session(1, "b", 100), session(2, "c", 9000)], 1, current=[1]) == [2]


@pytest.mark.parametrize("count", [1, 2, 3, 10, 64, 100])
def test_work_reaches_everyone_along_lifelines_in_log_n_steps(count):
    members = [member(number) for number in range(count)]
    lines = {me: lifelines(me.id, [m for m in members if m != me]) for me in members}
    steps = math.ceil(math.log2(count))
    assert all(len(line) <= steps for line in lines.values())
    awake = {members[count // 3]}
    for _ in range(steps):
        awake |= {me for me in members if not awake.isdisjoint(lines[me])}
    assert len(awake) == count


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


def test_entries_are_safe_once_synced():
    out = Outbox(SEED)
    log = DirectoryLog(out, 7, Ledger(), 1, DiskWatchdog(out).ask)
    log.record(RESULTS[0])
    log.poll(0.0)
    log.record(RESULTS[1])
    assert (out.take(), log.safe) == ([Append(1, (RESULTS[0],))], 0)
    log.on_synced(1)
    assert (log.safe, log.length) == (1, 2)


def test_large_entries_are_written_during_a_sync_and_are_safe_only_after_their_own():
    out = Outbox(SEED)
    log = DirectoryLog(out, 7, Ledger(), 1, DiskWatchdog(out).ask)
    large = [result(job("a"), call, call + 1, bytes(DURABILITY.eager_bytes)) for call in range(3)]
    for entry in large:
        log.record(entry)
        log.poll(0.0)
    assert out.take() == [Append(1, (large[0],)), Append(1, (large[1],))]
    log.on_synced(1)
    log.poll(0.0)
    assert (out.take(), log.safe) == ([Append(1, (large[2],))], 1)


def test_a_peer_tells_the_next_seed_all_that_was_not_safe():
    out, info = Outbox(member(9)), PeerInfo(True, math.inf, "")
    reporter = Reporter(out)
    reporter.open_session(SEED, [], [], info, 0.0)
    for now, entry in enumerate(RESULTS[:2], 1):
        reporter.add(entry, now)
        reporter.poll(now)
    reporter.handle(Ack(reporter.session, received=3, safe=2), SEED, 2.0)
    out.take()
    reporter.open_session(member(1), [], [], info, 3.0)
    told = [entry for send in out.take() for entry in send.message.entries]
    assert [entry for entry in told if entry in RESULTS] == [RESULTS[1]]


def test_a_peer_holds_more_results_while_it_has_no_seed():
    reporter = Reporter(Outbox(member(9)))
    reporter.open_session(SEED, [], [], PeerInfo(True, math.inf, ""), 0.0)
    reporter.add(result(job("a"), 0, 1, bytes(DURABILITY.unsafe_bytes)), 0.0)
    assert reporter.full
    reporter.close_session()
    assert not reporter.full
    reporter.add(result(job("a"), 1, 2, bytes(DURABILITY.unsafe_bytes)), 0.0)
    assert reporter.full


def test_results_that_no_seed_takes_are_spilled_once():
    out = Outbox(member(9))
    reporter = Reporter(out)
    reporter.allow_spills("1")
    for now, entry in enumerate(RESULTS[:2]):
        reporter.add(entry, now)
        reporter.poll(now)
        reporter.poll(reporter.deadline)
        assert out.take() == [Spill("1", (entry,))]


def test_a_disk_that_was_only_slow_gets_more_time():
    watch = DiskWatchdog(Outbox(SEED))
    watch.ask(ReadLedger("1", 1), 0.0)
    assert watch.stuck_at == ELECTION.disk_patience_s
    watch.on_answer(LedgerRead(1, Ledger()), 500.0)
    assert watch.stuck_at == math.inf
    watch.ask(ReadLedger("1", 2), 500.0)
    assert watch.stuck_at > 1000.0
