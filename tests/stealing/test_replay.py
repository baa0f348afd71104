"""Matching a script's calls with the ledger's. A call's one argument here is a letter."""

from dataclasses import dataclass, field, replace

from hypothesis import given
from hypothesis import strategies as st

from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.protocol.client import Answer, KnownJob
from swimpool.stealing.replay import Replay


@dataclass
class Letters:
    inputs: bytes
    function_key: bytes = b"f"
    function: bytes = b"pickle"
    blobs: dict = field(default_factory=dict)
    origin = None
    by_reference = False

    def __post_init__(self):
        self.count, self.inputs_key = len(self.inputs), self.inputs

    def subset(self, indices):
        return replace(self, inputs=bytes(self.inputs[index] for index in indices))


def call_keys(inputs):
    return [bytes([letter]) for letter in inputs]


class Script:
    """One execution of a script, over a ledger that holds these jobs."""

    def __init__(self, jobs=(), spans=None):
        self.jobs = jobs
        self.spans = [Span(job.id, 0, job.count) for job in jobs] if spans is None else spans
        self.lookups = 0
        self.surprises = []
        known = [KnownJob(job.id, job.name, job.function_key, True) for job in jobs]
        self.replay = Replay(known, call_keys, self._on_new_calls)

    def _on_new_calls(self, name, block, unclaimed, inputs):
        self.surprises.append((block.inputs, [inputs.get(job.id) for job in unclaimed]))

    def look_up(self, key=b"f"):
        self.lookups += 1
        jobs = {job.id: job for job in self.jobs if job.function_key == key}
        spans = tuple(span for span in self.spans if span.job in jobs)
        self.replay.learn(key, Answer(0, spans, tuple(jobs.values())))

    def submit(self, letters, key=b"f"):
        block = Letters(letters, key)
        if plan := self.replay.plan("f", block, None):
            return plan
        self.look_up(key)
        return self.replay.plan("f", block, None)


def jobs_of(*blocks):
    script = Script()
    return [script.submit(letters).order.job for letters in blocks]


def test_equal_blocks_are_different_jobs_with_the_same_names_in_every_script():
    jobs = jobs_of(b"ab", b"ab", b"cd")
    assert len({job.id for job in jobs}) == 3
    assert jobs_of(b"cd", b"ab", b"ab") == [jobs[2], jobs[0], jobs[1]]


def test_the_name_of_a_job_is_the_one_that_stored_runs_have():
    assert jobs_of(b"ab")[0].id.hex() == "c3228428bbbeaecd060498eb915b49ca"


def test_known_jobs_are_taken_whole_in_any_order_with_no_lookup():
    jobs = jobs_of(b"ab", b"cd")
    script = Script(jobs)
    assert [script.submit(letters).order.job for letters in (b"cd", b"ab")] == jobs[::-1]
    assert (script.lookups, script.surprises, list(script.replay.unclaimed)) == (0, [], [])


def test_calls_that_are_grouped_otherwise_are_matched_in_runs_after_one_lookup():
    first, second = jobs = jobs_of(b"abc", b"def")
    script = Script(jobs)
    plan = script.submit(b"bcde")
    assert (plan.order, plan.pieces) == (None, [(first, 1, 3, 0), (second, 0, 2, 2)])
    assert script.submit(b"fa").pieces == [(second, 2, 3, 0), (first, 0, 1, 1)]
    assert (script.lookups, script.surprises) == (1, [])


def test_calls_that_match_nothing_make_one_new_job_and_are_reported():
    old, _ = jobs = jobs_of(b"ab", b"cd")
    script = Script(jobs)
    plan = script.submit(b"xaby")
    new = plan.order.job
    assert new.inputs == b"xy"
    assert plan.pieces == [(new, 0, 1, 0), (old, 0, 2, 1), (new, 1, 2, 3)]
    assert script.surprises == [(b"xy", [b"cd"])]


def test_another_function_matches_nothing_and_needs_no_lookup():
    script = Script(jobs_of(b"ab"))
    assert script.submit(b"ab", key=b"g").order.job not in script.jobs
    assert script.lookups == 0


def test_a_call_that_was_withdrawn_is_not_matched():
    [old] = jobs = jobs_of(b"abc")
    plan = Script(jobs, [Span(old.id, 0, 2)]).submit(b"bc")
    assert plan.pieces == [(old, 1, 2, 0), (plan.order.job, 0, 1, 1)]


def test_a_job_that_is_partly_taken_is_not_taken_whole():
    [old] = jobs = jobs_of(b"ab")
    script = Script(jobs)
    script.submit(b"a")
    plan = script.submit(b"ab")
    assert plan.pieces == [(plan.order.job, 0, 1, 0), (old, 1, 2, 1)]


def test_a_second_answer_to_a_lookup_does_not_bring_taken_calls_back():
    script = Script(jobs_of(b"ab"))
    script.submit(b"a")
    script.look_up()
    assert script.submit(b"a").order


BLOCKS = st.lists(st.text("abc", min_size=1, max_size=4).map(str.encode), max_size=6)


@given(BLOCKS, BLOCKS)
def test_every_call_gets_an_equal_call_of_its_own(earlier, later):
    script, taken = Script(jobs_of(*earlier)), []
    for letters in later:
        got = b""
        for job, start, stop, at in script.submit(letters).pieces:
            assert at == len(got)
            got += job.inputs[start:stop]
            taken += [(job.id, index) for index in range(start, stop)]
        assert got == letters
    assert len(set(taken)) == len(taken)
    reused = sum(job in {old.id for old in script.jobs} for job, _ in taken)
    assert reused == sum(min(b"".join(each).count(c) for each in (earlier, later)) for c in b"abc")
