import gc
import random

from hypothesis import given
from hypothesis import strategies as st

from swimpool.p2p.transport.frames import CHUNK_BYTES, Inbox, Outbox

sizes = st.integers(0, 40) | st.integers(CHUNK_BYTES - 9, CHUNK_BYTES + 9) | st.just(600_000)


@given(st.lists(sizes, max_size=6), st.integers(0))
def test_frames_survive_any_cutting(lengths, seed):
    rng = random.Random(seed)
    payloads = [rng.randbytes(length) for length in lengths]
    outbox, inbox, arrived = Outbox(), Inbox(), []
    for payload in payloads:
        outbox.put(payload)
    while outbox.size_bytes:
        chunk = outbox.take()
        assert len(chunk) <= CHUNK_BYTES
        while chunk:
            cut = rng.choice([1, 3, 50_000, CHUNK_BYTES])
            inbox.feed(bytes(chunk[:cut]))
            chunk = chunk[cut:]
            arrived += iter(lambda: inbox.take(600_000), None)
    assert arrived == payloads


def test_an_inbox_can_be_collected_halfway_through_a_large_frame():
    inbox = Inbox()
    inbox.feed((2 * CHUNK_BYTES).to_bytes(4) + bytes(CHUNK_BYTES))
    assert inbox.take(2 * CHUNK_BYTES) is None
    assert inbox.missing_bytes == CHUNK_BYTES
    inbox.cycle = inbox
    del inbox
    gc.collect()  # an exported buffer would raise in here, which pytest makes an error


def test_many_small_frames_leave_as_one_chunk():
    outbox = Outbox()
    for _ in range(1000):
        outbox.put(b"small")
    assert (bytes(outbox.take()), outbox.size_bytes) == (b"\0\0\0\5small" * 1000, 0)
