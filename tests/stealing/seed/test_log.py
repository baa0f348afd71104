"""When the entries of each kind of log are safe."""

from swimpool.stealing.election.disk_watchdog import DiskWatchdog
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Append
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.log import DirectoryLog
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
    large = [result(job("a"), call, call + 1, bytes(DURABILITY.eager_bytes)) for call in range(3)]
    for entry in large:
        log.record(entry)
        log.poll(0.0)
    assert out.take() == [Append(1, (large[0],)), Append(1, (large[1],))]
    log.on_synced(1)
    log.poll(0.0)
    assert (out.take(), log.safe) == ([Append(1, (large[2],))], 1)
