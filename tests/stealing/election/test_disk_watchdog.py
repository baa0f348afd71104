"""When a peer takes its disk for stuck."""

import math

from swimpool.stealing.election.disk_watchdog import DiskWatchdog
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Append, CheckResults, ReadLedger
from swimpool.stealing.protocol.events import Checked, LedgerRead, Synced
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import ELECTION
from tests.stealing.parts import member

SEED = member(0, "a")


def test_a_disk_that_was_only_slow_gets_more_time():
    watch = DiskWatchdog(Outbox(SEED))
    watch.ask(ReadLedger("1", 1), 0.0)
    assert watch.stuck_at == ELECTION.disk_patience_s
    watch.on_answer(LedgerRead(1, Ledger()), 500.0)
    assert watch.stuck_at == math.inf
    watch.ask(ReadLedger("1", 2), 500.0)
    assert watch.stuck_at > 1000.0


def test_a_check_of_results_that_hangs_counts_although_appends_are_answered():
    disk = DiskWatchdog(Outbox(SEED))
    disk.ask(CheckResults(1, ()), 0.0)
    disk.ask(Append(1, ()), 1.0)
    disk.on_answer(Synced(1), 2.0)
    assert disk.stuck_at == ELECTION.disk_patience_s
    disk.on_answer(Checked(1, ()), 3.0)
    assert disk.stuck_at == math.inf
