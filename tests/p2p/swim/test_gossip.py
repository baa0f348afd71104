from hypothesis import given
from hypothesis import strategies as st

from swimpool.p2p.codec import Codec
from swimpool.p2p.swim.gossip import MAX_QUEUED, GossipQueue
from swimpool.p2p.swim.messages import HEADER_BYTES, PingFor, Record, State, SwimMessage
from swimpool.p2p.swim.settings import Settings, retransmits
from swimpool.p2p.wire import MAX_ADDRESSES, Member
from tests.p2p.swim.network import table_of

ids = st.binary(min_size=8, max_size=8)
members = st.builds(
    Member,
    ids,
    st.text(max_size=300),
    st.text(max_size=30),
    st.lists(st.ip_addresses().map(str), max_size=MAX_ADDRESSES).map(tuple),
    st.integers(0, 65535),
)
records = st.builds(
    Record,
    members,
    st.integers(0, 2**64 - 1),
    st.sampled_from(State),
    st.booleans(),
    st.lists(ids, max_size=3).map(tuple),
)


def queue_of(count):
    table, news = table_of(count)
    queue = GossipQueue(table, Settings())
    for record in news:
        queue.add(record)
    return table, queue, news


def drain(queue):
    return [record for batch in iter(queue.take, ()) for record in batch]


@given(records)
def test_size_estimates_are_upper_bounds(record):
    assert len(Codec(Record).encode(record)) <= record.size_bytes
    codec, message = Codec(SwimMessage), PingFor(2**63, record.member.id, (record,))
    assert len(codec.encode(message)) <= HEADER_BYTES + record.size_bytes
    assert codec.decode(codec.encode(message)) == message


def test_news_is_sent_a_fixed_number_of_times_and_the_least_sent_first():
    table, queue, news = queue_of(60)
    sent = drain(queue)
    assert set(sent[:60]) == set(news)
    assert {sent.count(record) for record in news} == {retransmits(Settings(), table.members)}


def test_news_that_is_out_of_date_is_not_sent():
    table, queue, (record,) = queue_of(1)
    death = Record(record.member, 0, State.DEAD)
    table.put(death, 0)
    queue.add(death)
    assert set(drain(queue)) == {death}


def test_a_flood_of_news_keeps_the_latest():
    _, queue, news = queue_of(2 * MAX_QUEUED)
    assert set(drain(queue)) == set(news[-MAX_QUEUED:])


def test_a_record_too_large_for_a_datagram_does_not_block_the_rest():
    table, queue, news = queue_of(1)
    giant = Record(Member(b"12345678", "h" * 2000, "", (), 1))
    table.put(giant, 0)
    queue.add(giant)
    assert queue.take((giant,)) == tuple(news)
