"""When the entries of each kind of log are safe."""

from swimpool.stealing.election.disk_watchdog import DiskWatchdog
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Append
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.log import MAX_APPENDS, DirectoryLog
from swimpool.stealing.settings import DURABILITY
from tests.stealing.parts import job, member, result

SEED = member(0, "a")
RESULTS = [result(job("a"), call, call + 1) for call in range(4)]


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
    body = bytes(DURABILITY.eager_bytes)
    large = [result(job("a", 99), call, call + 1, body) for call in range(MAX_APPENDS + 1)]
    for entry in large:
        log.record(entry)
        log.poll(0.0)
    assert [append.entries[0].start for append in out.take()] == list(range(MAX_APPENDS))
    log.on_synced(1)
    log.poll(0.0)
    assert ([append.entries[0].start for append in out.take()], log.safe) == ([MAX_APPENDS], 1)


def test_small_entries_do_not_wait_for_the_end_of_a_slow_sync():
    out = Outbox(SEED)
    log = DirectoryLog(out, 7, Ledger(), 1, DiskWatchdog(out).ask)
    for entry, now in zip(RESULTS, (0.0, 0.5, DURABILITY.overlap_s), strict=False):
        log.record(entry)
        log.poll(now)
    assert out.take() == [Append(1, (RESULTS[0],)), Append(1, tuple(RESULTS[1:3]))]


def write_times(*, awaited):
    """Of a quick disk, with an entry every 10 ms for 20 s."""
    times = []
    log = DirectoryLog(Outbox(SEED), 7, Ledger(), 1, lambda _, now: times.append(now))
    for call in range(2000):
        log.record(result(job("a", 2000), call, call + 1))
        if awaited:
            log.hurry()
        writes = len(times)
        log.poll(call / 100)
        if len(times) > writes:
            log.on_synced(1)
    return times


def test_a_stream_of_results_is_synced_four_times_a_second_after_its_first():
    times = write_times(awaited=False)
    assert times[10] < 0.4
    assert sum(at >= 10 for at in times) == 40


def test_entries_that_somebody_waits_for_are_synced_promptly():
    assert sum(at >= 10 for at in write_times(awaited=True)) > 300
