import random

from swimpool.p2p.swim.messages import Record, State
from swimpool.p2p.swim.table import MAX_DEAD, RECENT_S, Table
from tests.p2p.swim.network import make_member, table_of


def test_a_round_probes_everyone_once():
    table, _ = table_of(30)
    rounds = [[table.next_target() for _ in range(30)] for _ in range(2)]
    assert set(rounds[0]) == set(rounds[1]) == set(table.live)
    assert rounds[0] != rounds[1]


def test_the_longest_dead_are_forgotten_at_the_limit():
    table, news = table_of(MAX_DEAD + 5)
    for record in news:
        table.put(Record(record.member, 0, State.DEAD), 0)
    assert [r.member for r in table.snapshot(0)[1:]] == [r.member for r in news[5:]]


def test_a_table_is_answered_with_only_what_it_lacks():
    table, (same, copied, older, newer, lacking, buried) = table_of(6)
    death = Record(older.member, 0, State.DEAD, True)
    table.put(death, 0)
    table.put(Record(buried.member, 0, State.DEAD), 0)
    theirs = (same, Record(copied.member), older, Record(newer.member, 1), Record(make_member(9)))
    assert set(table.news_for(theirs, RECENT_S)) == {death, lacking, table.mine}


def test_a_snapshot_leaves_out_only_deaths_that_are_old_and_certain():
    table, (old, doubtful, recent, live) = table_of(4)
    table.put(Record(old.member, 0, State.DEAD, True), 1)
    table.put(Record(doubtful.member, 0, State.DEAD), 2)
    table.put(Record(recent.member, 0, State.LEFT, True), 30)
    sent = sorted(record.id for record in table.snapshot(10 + RECENT_S))
    assert sent == sorted((table.my_id, doubtful.id, recent.id, live.id))


def test_a_recent_death_is_handed_to_a_newcomer_and_no_further():
    witness, (victim,) = table_of(1)
    death = Record(victim.member, 0, State.DEAD, True)
    witness.put(death, 100)
    assert death in witness.news_for((), 101)
    newcomer = Table(make_member(9), random.Random(0))
    newcomer.inherit(death, 101)
    assert newcomer.news_for((), 101) == newcomer.snapshot(101) == (newcomer.mine,)
    assert death in newcomer.news_for((victim,), 101)


def test_a_member_that_came_back_is_not_forgotten_with_the_dead():
    table, (back, dead) = table_of(2)
    table.put(Record(back.member, 0, State.DEAD), 1)
    table.put(Record(dead.member, 0, State.DEAD), 2)
    table.put(Record(back.member, 1), 3)
    table.forget_dead(before=10)
    assert set(table.records) == {table.my_id, back.id}
