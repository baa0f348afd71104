"""Large results never pile up in memory."""

import os
import tempfile
import tracemalloc
from random import Random

import pytest

import swimpool
from swimpool.p2p.wire import Member
from swimpool.script import mapping, spool
from swimpool.stealing.claims import Launch
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.ids import blob_id
from swimpool.stealing.ledger.entries import Blob, Job, Outcome
from swimpool.stealing.peer import Peer
from swimpool.stealing.protocol.client import Submit
from swimpool.stealing.protocol.effects import RunChunk, StartWorker
from swimpool.stealing.protocol.events import CallsDone, ChunkEnded, Congested, WorkerReady
from swimpool.stealing.settings import DURABILITY
from tests.farm import wait_for
from tests.pool.calls import wait_until_exists

MIB = 1 << 20
CALLS = 40


def unread(pool):
    """A map all of whose results have arrived, and the memory that they take."""
    tracemalloc.start()
    try:
        results = pool.map(lambda x: bytes([x]) * MIB, range(CALLS))
        pool.submit(abs, 0).result()  # the one worker takes calls in order
        return results, tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def open_files():
    return len(os.listdir("/proc/self/fd"))


def are_right(results):
    return [data == bytes([x]) * MIB for x, data in enumerate(results)] == [True] * CALLS


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(mapping, "WAITING_BYTES", 2 * MIB)
    monkeypatch.setattr(spool, "FILE_BYTES", 10 * MIB)


@pytest.mark.parametrize("read", [True, False])
def test_results_wait_on_disk_until_they_are_read_or_dropped(solo, read):
    solo.submit(abs, 0).result()
    before = open_files()
    results, size = unread(solo)
    assert size < 8 * MIB
    assert open_files() > before
    assert are_right(results) if read else next(results) == bytes(MIB)
    del results
    wait_for(lambda: open_files() <= before, "the files to be closed")


def test_with_no_room_on_disk_they_wait_in_memory(solo, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    results, size = unread(solo)
    assert size > CALLS * MIB
    assert are_right(results)


def test_workers_pause_while_the_script_does_not_read_and_then_go_on():
    config = Config(Storage.NONE, Launch("", True, "", (), ()), workers=1)
    peer, body = Peer(Member(bytes(8), "host", "", (), 0), config, Random(0), 0.0), bytes(8 * MIB)

    def calls_after(*events):
        calls, events = 0, list(events)
        while events:
            for event in events:
                peer.handle(event, 0.0)
            events = []
            for effect in peer.poll(0.0):
                if isinstance(effect, StartWorker):
                    events.append(WorkerReady(effect.worker))
                elif isinstance(effect, RunChunk):
                    calls += 1
                    events.append(CallsDone(effect.worker, 1, Outcome.RETURNED, body, 1.0))
                    events.append(ChunkEnded(effect.worker))
        return calls

    blob = Blob(blob_id(b"f"), b"f")
    submit = Submit((Job(b"job", "f", CALLS, blob.id, b"", (blob.id,)),), blobs=(blob,))
    first = calls_after(Congested(True), submit)
    assert first == DURABILITY.unsafe_bytes // len(body)
    assert calls_after(Congested(False)) == CALLS - first


def test_a_callback_that_holds_results_up_can_still_cancel_and_nothing_is_lost(board):
    cancelled = []

    def hold_up(_):
        wait_for(lambda: "sent" in board.started())
        cancelled.append(last.cancel())

    with swimpool.Pool(1) as pool:
        first = pool.submit(board.step, "first", True)
        first.add_done_callback(hold_up)
        results = pool.map(lambda x: bytes([x]) * MIB, range(CALLS))
        pool.submit(board.step, "sent")
        pool.submit(wait_until_exists, board.folder / "end")
        last = pool.submit(abs, 0)
        board.release()
        assert are_right(results)
        (board.folder / "end").touch()
    assert cancelled == [True]
