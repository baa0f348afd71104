"""The files of a run directory, folded into a ledger."""

import os
from dataclasses import replace

import pytest

from swimpool.p2p.wire import Member
from swimpool.stealing.claims import Claim, Launch
from swimpool.stealing.ledger.entries import Blob, Job, Origin, Outcome, Result, Span
from swimpool.store.appender import Appender
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.ledger_reader import LedgerReader, is_intact, read_body
from swimpool.store.record_types import CODEC, SpillOf
from swimpool.store.records import Record, frame, scan
from swimpool.store.skimming import FIELDS_BYTES, LEAST_BYTES
from swimpool.store.terms import Terms

LAUNCH = Launch("launch", False, "", ("sweep.py",), ())
JOB = Job(b"job", "f", 6, b"function", b"inputs", (b"function",))


def result(index, body=b"value", outcome=Outcome.RETURNED):
    return Result(JOB.id, index, index + 1, outcome, body, b"peer", 0.0)


class Run:
    def __init__(self, path):
        self.said = []
        self.directory = RunDirectory(str(path), Files(self.said.append))
        self.directory.prepare()

    def take_term(self, launch=LAUNCH):
        """As a seed does. Returns what appends to its file."""
        terms = Terms(self.directory)
        term = terms.refresh() + 1
        size = terms.claim(Claim(term, Member(bytes([term]), "host", "", (), 1), launch))
        appender = Appender(self.directory.files, terms.path(term), size)
        reader = LedgerReader(self.directory, terms, launch, launch.id, term - 1)
        appender.append([reader.read()[1]])
        return appender

    def read(self, launch=LAUNCH):
        self.said.clear()
        terms = Terms(self.directory)
        return LedgerReader(self.directory, terms, launch, launch.id, terms.refresh()).read()[0]

    def results(self, launch=LAUNCH):
        state = self.read(launch).jobs.get(JOB.id)
        return [accepted.result for accepted in state.undelivered] if state else []


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_a_ledger_harmed_at_any_byte_opens_says_so_and_loses_only_those_records(run, harm):
    results = [result(index) for index in range(6)]
    run.take_term().append([Blob(b"function", b"code"), JOB, *results])
    path = Terms(run.directory).path(1)
    with open(path, "rb") as file:
        records = list(scan(file))
        file.seek(0)
        whole = file.read()
    for at in range(len(whole)):
        with open(path, "wb") as file:
            file.write(whole[:at])
            if harm == "flip":
                file.write(bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        assert run.results() == [
            stored
            for stored, record in zip(results, records[-6:], strict=True)
            if record.end <= at or (harm == "flip" and at < record.offset)
        ]
        between_records = harm == "cut" and at in [record.offset for record in records]
        assert len(run.said) == (not between_records)
        assert all("bytes at offset" in line and path in line for line in run.said)


def test_a_record_quoted_in_a_damaged_one_is_not_believed(run):
    forged = frame([CODEC.encode(result(5, b"forged"))])
    run.take_term().append([JOB, result(0, forged), result(1)])
    with open(Terms(run.directory).path(1), "r+b") as file:
        record = [item for item in scan(file) if isinstance(item, Record)][-2]
        file.seek(record.offset)
        file.write(b"\0")
    assert run.results() == [result(1)]


def test_a_deposed_seeds_late_results_do_not_displace_those_of_its_successor(run):
    first = run.take_term()
    first.append([JOB, result(0, b"first")])
    second = run.take_term()
    first.append([result(1, b"late"), result(2, b"late")])
    second.append([result(1, b"second")])
    expected = [result(0, b"first"), result(1, b"second"), result(2, b"late")]
    assert run.results() == expected
    run.take_term().append([result(3)])
    assert run.results() == [*expected, result(3)]


def test_spilled_results_count_and_a_new_launch_keeps_only_what_succeeded(run):
    failed = result(1, b"error", Outcome.RAISED)
    run.take_term().append([Blob(b"function", b"code"), JOB, result(0), failed])
    spill = Appender(run.directory.files, os.path.join(run.directory.spills, "peer"))
    spill.append([SpillOf(LAUNCH.id), result(2)])
    assert run.results() == [result(0), failed, result(2)]
    assert run.read().pending_calls == 3

    later = Launch("later", False, "", ("sweep.py",), ())
    assert run.results(later) == [result(0), result(2)]
    assert run.read(later).pending_calls == 0


def test_large_bodies_stay_on_disk_until_they_are_asked_for(run):
    body = os.urandom(1 << 20)
    run.take_term().append([Blob(b"function", body), JOB, result(0, body)])
    [light] = run.results()
    assert (light.body, read_body(run.directory, light.place)) == (b"", body)
    assert [blob.data for blob in run.read().take_blobs()] == [body]  # calls are pending


def test_a_large_result_harmed_anywhere_is_dropped_or_fails_its_check(run):
    run.take_term().append([JOB, result(0, bytes(LEAST_BYTES)), result(1)])
    [[unchecked]] = run.read().unchecked.values()
    assert is_intact(run.directory, unchecked)
    with open(Terms(run.directory).path(1), "r+b", buffering=0) as file:
        *_, large, _ = scan(file)
        edges = (*range(-2 * FIELDS_BYTES, 0), *range(2 * FIELDS_BYTES))
        for at in (large.end + edge if edge < 0 else large.offset + edge for edge in edges):
            [byte] = os.pread(file.fileno(), 1, at)
            os.pwrite(file.fileno(), bytes([byte ^ 1]), at)
            ledger = run.read()
            skimmed = ledger.unchecked.get(JOB.id, [])
            taken = [each.result for each in ledger.jobs[JOB.id].undelivered]
            assert [each for each in taken if each not in skimmed] == [result(1)]
            assert not any(is_intact(run.directory, each) for each in skimmed)
            assert len(run.said) == 1
            os.pwrite(file.fileno(), bytes([byte]), at)


def test_a_duplicate_or_voided_result_is_not_checked_since_it_would_void_the_good_one(run):
    first, lost = (result(index, bytes(LEAST_BYTES)) for index in (0, 1))
    run.take_term().append([JOB, first, first, lost, lost.voided()])
    ledger = run.read()
    assert ledger.unchecked == {JOB.id: [ledger.jobs[JOB.id].undelivered[0].result]}


def test_failures_and_childrens_results_are_checked_at_once(run):
    child = replace(JOB, id=b"child", origin=Origin(b"", Span(JOB.id, 1, 2), 1))
    large = result(0, bytes(LEAST_BYTES), Outcome.RAISED)
    of_child = replace(large, job=child.id, outcome=Outcome.RETURNED)
    run.take_term().append([JOB, child, large, of_child])
    ledger = run.read()
    assert (ledger.done_calls, ledger.unchecked) == (2, {})


def test_of_two_claims_of_a_term_one_wins(run):
    claims = [Claim(1, Member(name, "host", "", (), 1), LAUNCH) for name in (b"a", b"b")]
    assert [bool(Terms(run.directory).claim(claim)) for claim in claims] == [True, False]
    assert Terms(run.directory).read(1) == claims[0]
    assert os.listdir(run.directory.terms) == ["1"]
