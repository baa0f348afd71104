"""When a peer takes its disk for stuck."""

import math

from swimpool.stealing.election.disk_watchdog import DiskWatchdog
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import ReadLedger
from swimpool.stealing.protocol.events import LedgerRead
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
