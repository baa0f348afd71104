from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from swimpool.stealing.ledger.entries import (
    Blob,
    Cleared,
    Outcome,
    Recorded,
    SeedLeft,
    Span,
    Started,
    TermBegan,
    Wanted,
    Withdrawn,
)
from swimpool.stealing.ledger.state import Ledger
from tests.stealing.parts import indices, job, result

JOBS = (job("a", 12), job("b", 12))
A = JOBS[0]
jobs = st.sampled_from(JOBS)
spans = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted)


def folded(*entries, this_launch=True):
    ledger = Ledger()
    ledger.replay(entries, this_launch=this_launch)
    return ledger


def values(ledger):
    found = [
        ((job_id, call), accepted.result.body)
        for job_id, state in ledger.jobs.items()
        for accepted in state.undelivered
        for call in indices(accepted.parts)
    ]
    assert len(found) == len(dict(found))
    return dict(found)


def pending(ledger):
    return {(job, call) for job, state in ledger.jobs.items() for call in indices(state.pending)}


class Entries(RuleBasedStateMachine):
    """The ledger against two dictionaries, and against a replay of what it called news."""

    def __init__(self):
        super().__init__()
        self.ledger, self.log = Ledger(), []
        self.known, self.wanted, self.first = set(), set(), {}
        self.begun = set()

    def record(self, entry):
        if self.ledger.apply(entry):
            self.log.append(entry)

    @rule(job=jobs)
    def submit(self, job):
        self.record(job)
        self.known.add(job.id)
        self.wanted.update((job.id, call) for call in range(job.count))

    @rule(job=jobs, span=spans)
    def want(self, job, span):
        self.record(Wanted(Span(job.id, *span)))
        if job.id in self.known:
            self.wanted.update((job.id, call) for call in range(*span))

    @rule(job=jobs, span=spans)
    def withdraw(self, job, span):
        self.record(Withdrawn(Span(job.id, *span)))
        self.wanted.difference_update((job.id, call) for call in range(*span))

    @rule(job=jobs, span=spans)
    def start(self, job, span):
        self.record(Started(Span(job.id, *span), b"peer", "host"))
        self.begun.add(Span(job.id, *span))

    @rule(job=jobs, span=spans, body=st.binary(min_size=1, max_size=1))
    def report(self, job, span, body):
        entry = result(job, *span, body)
        self.record(entry)
        assert not self.ledger.apply(entry)
        for call in range(*span):
            self.first.setdefault((job.id, call), body)

    @invariant()
    def the_first_result_wins_and_the_rest_is_pending(self):
        for ledger in (self.ledger, folded(*self.log)):
            assert values(ledger) == self.first
            assert pending(ledger) == self.wanted - self.first.keys()
            assert ledger.done_calls == len(self.first)
            assert ledger.pending_calls == len(pending(ledger))

    @invariant()
    def the_suspects_are_the_starts_with_an_open_call(self):
        suspects = [span for state in self.ledger.jobs.values() for span in state.with_history()]
        assert len(suspects) == len(set(suspects))
        assert set(suspects) == {
            span
            for span in self.begun
            if any((span.job, call) not in self.first for call in range(span.start, span.stop))
        }


TestEntries = Entries.TestCase
TestEntries.settings = settings(stateful_step_count=20)


def test_another_launch_lends_its_successes_and_wants_nothing():
    entries = (A, result(A, 0, 2, b"x"), result(A, 2, 3, b"!", Outcome.RAISED))
    kept, passing = Recorded(b"once", b"1", True), Recorded(b"random", b"2", False)
    ledger = folded(*entries, kept, passing, this_launch=False)
    assert values(ledger) == {(A.id, 0): b"x", (A.id, 1): b"x"}
    assert (ledger.pending_calls, list(ledger.recorded)) == (0, [b"once"])


def test_a_job_whose_blob_was_damaged_lies_dormant():
    whole, damaged = folded(Blob(A.function, b"code"), A), folded(A)
    for ledger in (whole, damaged):
        ledger.load_blobs(lambda place: b"")
    assert (whole.pending_calls, damaged.pending_calls) == (12, 0)


def test_a_late_result_does_not_revive_a_retired_job():
    ledger = folded(A, result(A, 0, 12))
    ledger.retire(A.id)
    assert not ledger.apply(result(A, 0, 1))
    assert not ledger.jobs


def test_a_start_that_is_read_after_its_peer_left_with_a_warning_does_not_count():
    start = Started(Span(A.id, 0, 1), b"p", "host")  # as from its spill file, which is read last
    assert folded(A, Cleared(b"p", for_good=True), start).jobs[A.id].with_history() == []
    assert folded(A, Cleared(b"p"), start).jobs[A.id].with_history() == [start.span]


def test_a_peer_that_comes_back_clears_only_its_own_calls():
    starts = [Started(Span(A.id, n, n + 1), peer, "host") for n, peer in enumerate((b"p", b"q"))]
    assert folded(A, *starts, Cleared(b"p")).jobs[A.id].with_history() == [starts[1].span]


def test_script_deaths_count_only_without_progress_or_warning():
    def terms(first, stop, warned):
        return [e for n in range(first, stop) for e in (TermBegan(n, b"p", True), SeedLeft(warned))]

    assert folded(*terms(1, 5, False)).script_deaths == 3
    assert folded(*terms(1, 5, True)).script_deaths == 0
    assert folded(*terms(1, 5, False), A, *terms(5, 6, False)).script_deaths == 1


def test_a_long_call_that_shares_its_result_with_quick_ones_counts_as_the_longest():
    """That happens if it holds the GIL, since its worker then cannot send the others first."""
    ledger = folded(A, replace(result(A, 0, 4), seconds=0.04))
    assert ledger.longest_call_s == {A.name: 0.01}
    ledger.apply(replace(result(A, 4, 12), seconds=30.0))
    assert ledger.longest_call_s == {A.name: 30.0}
