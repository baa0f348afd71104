import random

from hypothesis import given
from hypothesis import strategies as st

from swimpool.p2p.codec import Codec
from swimpool.p2p.swim.gossip import MAX_QUEUED, GossipQueue
from swimpool.p2p.swim.messages import HEADER_BYTES, PingFor, Record, State, SwimMessage
from swimpool.p2p.swim.settings import Settings, retransmits
from swimpool.p2p.swim.table import MAX_DEAD, RECENT_S, Table
from swimpool.p2p.wire import MAX_ADDRESSES, Member
from tests.p2p.swim.network import make_member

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
    table = Table(make_member(0), random.Random(0))
    queue = GossipQueue(table, Settings())
    news = [Record(make_member(i + 1)) for i in range(count)]
    for record in news:
        table.put(record, 0)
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


def test_a_round_probes_everyone_once():
    table, _, _ = queue_of(30)
    rounds = [[table.next_target() for _ in range(30)] for _ in range(2)]
    assert set(rounds[0]) == set(rounds[1]) == set(table.live)
    assert rounds[0] != rounds[1]


def test_the_longest_dead_are_forgotten_at_the_limit():
    table, _, news = queue_of(MAX_DEAD + 5)
    for record in news:
        table.put(Record(record.member, 0, State.DEAD), 0)
    assert [r.member for r in table.snapshot(0)[1:]] == [r.member for r in news[5:]]


def test_a_table_is_answered_with_only_what_it_lacks():
    table, _, (same, copied, older, newer, lacking, buried) = queue_of(6)
    death = Record(older.member, 0, State.DEAD, True)
    table.put(death, 0)
    table.put(Record(buried.member, 0, State.DEAD), 0)
    theirs = (same, Record(copied.member), older, Record(newer.member, 1), Record(make_member(9)))
    assert set(table.news_for(theirs, RECENT_S)) == {death, lacking, table.mine}


def test_a_snapshot_leaves_out_only_deaths_that_are_old_and_certain():
    table, _, (old, doubtful, recent, live) = queue_of(4)
    table.put(Record(old.member, 0, State.DEAD, True), 1)
    table.put(Record(doubtful.member, 0, State.DEAD), 2)
    table.put(Record(recent.member, 0, State.LEFT, True), 30)
    sent = sorted(record.id for record in table.snapshot(10 + RECENT_S))
    assert sent == sorted((table.my_id, doubtful.id, recent.id, live.id))


def test_a_recent_death_is_handed_to_a_newcomer_and_no_further():
    witness, _, (victim,) = queue_of(1)
    death = Record(victim.member, 0, State.DEAD, True)
    witness.put(death, 100)
    assert death in witness.news_for((), 101)
    newcomer = Table(make_member(9), random.Random(0))
    newcomer.inherit(death, 101)
    assert newcomer.news_for((), 101) == newcomer.snapshot(101) == (newcomer.mine,)
    assert death in newcomer.news_for((victim,), 101)


def test_a_member_that_came_back_is_not_forgotten_with_the_dead():
    table, _, (back, dead) = queue_of(2)
    table.put(Record(back.member, 0, State.DEAD), 1)
    table.put(Record(dead.member, 0, State.DEAD), 2)
    table.put(Record(back.member, 1), 3)
    table.forget_dead(before=10)
    assert set(table.records) == {table.my_id, back.id}
