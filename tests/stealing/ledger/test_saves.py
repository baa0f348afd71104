"""What `Saved` entries add up to."""

from swimpool.stealing.follower.replica import Replica
from swimpool.stealing.ledger.entries import Occasion
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import Copy
from swimpool.stealing.settings import CHECKPOINTS
from tests.stealing.parts import job, member, result, saved

CALL, OTHER_CALL = job("f", 1), job("g", 1)


def ledger_of(*entries):
    ledger = Ledger()
    ledger.replay([CALL, *entries])
    return ledger


def test_the_furthest_states_are_kept_in_whatever_order_two_copies_report_them():
    reports = [saved(CALL, n, member(n % 2), state=b"%d" % n) for n in (2, 7, 9, 4, 6)]
    ledger = ledger_of(*reports)
    assert [blob.data for blob in ledger.jobs[CALL.id].saves[0].states()] == [b"9", b"7"]
    ledger.apply(result(CALL, 0, 1))
    assert not ledger.apply(reports[0])
    assert ledger.needed_blobs() == set()


def test_the_time_between_losses_is_an_hour_until_an_attempt_ends_without_a_last_save():
    resumed = saved(CALL, 0, occasion=Occasion.RESUMED)
    ledger = ledger_of(saved(CALL, 1, occasion=Occasion.WARNING, worked_s=50.0), resumed)
    assert ledger.loss_rate.between_losses_s == 3600
    ledger.replay([saved(CALL, 2, worked_s=10.0), resumed, saved(CALL, 3, worked_s=20.0), resumed])
    assert ledger.loss_rate.between_losses_s == 40


def test_a_call_is_timed_over_all_of_its_attempts():
    ledger = ledger_of(*(saved(CALL, n, worked_s=100.0) for n in (1, 2)), result(CALL, 0, 1))
    assert ledger.longest_call_s["f"] == 200


def test_an_heir_forgets_the_states_that_nobody_needs(monkeypatch):
    monkeypatch.setattr(CHECKPOINTS, "outdated_state_bytes", 0)
    entries = [saved(OTHER_CALL, 1, state=b"done"), result(OTHER_CALL, 0, 1)]
    entries += [saved(CALL, n, state=b"%d" % n) for n in range(1, 5)]
    replica = Replica()
    assert replica.on_copy(Copy(0, 1, 0, 0, tuple(entries))).length == 6
    kept = [each.state.data for each in replica.entries if getattr(each, "state", None)]
    assert kept == [b"3", b"4"]
