"""Who is in the run: SWIM with Lifeguard. This file owns every change of a member's state."""

from collections.abc import Sequence
from random import Random

from swimpool.p2p.swim.effects import Changed, Effect, WantContacts
from swimpool.p2p.swim.gossip import GossipQueue
from swimpool.p2p.swim.healing import Healer
from swimpool.p2p.swim.messages import (
    MAX_WITNESSES,
    Gossip,
    Join,
    Nack,
    Ping,
    PingFor,
    Pong,
    Record,
    Snapshot,
    State,
    SwimMessage,
)
from swimpool.p2p.swim.prober import Probe, Prober, post
from swimpool.p2p.swim.settings import Settings, suspicion_timeout_s
from swimpool.p2p.swim.suspicions import Suspicions
from swimpool.p2p.swim.table import Table
from swimpool.p2p.wire import Loss, Member, PeerId, StreamLost

__all__ = ["Changed", "Effect", "Membership", "Settings", "State", "WantContacts"]

DEFAULT_SETTINGS = Settings()
MAX_PROBES_FOR_CHASING = 16  # silent helpers get no extra probe while this many are in flight
MAX_RESETS_PER_PERIOD = 2  # for each member; a dying process may accept one more stream
FAREWELLS = 8
WAKE_EXCHANGES = 2

_ALIVE, _SUSPECT, _DEAD, _LEFT = State


class Membership:
    """One peer's view of the others. The time and an event go in, and effects come out.

    `deadline` says when `tick` is next needed, and any call may change it.
    """

    def __init__(
        self, me: Member, rng: Random, now: float, settings: Settings = DEFAULT_SETTINGS
    ) -> None:
        self._settings = settings
        self._table = table = Table(me, rng)
        self._records = table.records
        self._gossip = GossipQueue(table, settings)
        self._prober = Prober(table, self._gossip, rng, settings)
        self._suspicions = Suspicions(table, rng, settings)
        self._healer = Healer(table, rng, now, settings)
        self._left = False
        self._wary_until = now
        self._told: set[PeerId] = set()  # in this period
        self._resets: dict[PeerId, int] = {}  # in this period
        self._next_period = now + settings.period_s * rng.random()
        self._gossip.add(table.mine)
        self.deadline = self._next_period
        self.live: Sequence[Member] = table.live  # the others that are alive or suspect

    @property
    def version(self) -> int:
        """Rises whenever `live` changes."""
        return self._table.version

    def is_live(self, id: PeerId) -> bool:
        record = self._records.get(id)
        return record is not None and (record.state < _DEAD or id == self._table.my_id)

    def state(self, id: PeerId) -> State | None:
        record = self._records.get(id)
        return record.state if record else None

    def member(self, id: PeerId) -> Member | None:
        record = self._records.get(id)
        return record.member if record else None

    def tick(self, now: float) -> list[Effect]:
        out: list[Effect] = []
        failed = self._prober.expire(now, out)
        for probe in failed:
            self._on_failure(probe, now, out)
        new_period = now >= self._next_period
        if new_period:
            self._next_period = now + self._settings.period_s
            if not self._left:
                self._on_period(now, out)
        if failed or (new_period and not self._left):
            self._spread(out)
        return self._finish(out)

    def join(self, contact: Member, now: float) -> list[Effect]:
        """Exchange tables with a contact, which becomes a member only if it answers."""
        if self._left or self.state(contact.id) not in (None, _DEAD):
            return []
        return [self._healer.ask(contact, now)]

    def probe(self, member: Member, now: float) -> list[Effect]:
        """Out of turn, for a peer whose silence matters now."""
        out: list[Effect] = []
        if self.state(member.id) is _ALIVE and not self._left:
            self._prober.probe(member, now, out)
        return self._finish(out)

    def on_datagram(self, sender: PeerId, message: SwimMessage, now: float) -> list[Effect]:
        if self._left or sender == self._table.my_id or isinstance(message, (Join, Snapshot)):
            return []
        self._prober.note_datagram()
        return self._receive(sender, message, False, now, [])

    def on_stream(self, sender: Member, message: SwimMessage, now: float) -> list[Effect]:
        if self._left or sender.id == self._table.my_id:
            return []
        out: list[Effect] = []
        if sender.id not in self._records:
            self._apply(Record(sender), now, out, spread=not isinstance(message, Snapshot))
        return self._receive(sender.id, message, True, now, out)

    def on_contact(self, sender: Member, now: float) -> list[Effect]:
        """Take note of a stream message that belongs to another protocol."""
        record = self._records.get(sender.id)
        out: list[Effect] = []
        if (record is not None and record.state is _ALIVE) or self._left:
            return out
        if record is None:
            self._apply(Record(sender), now, out)
        elif self._should_tell(record):
            out.append(post(sender, Gossip((record,)), by_stream=True))
        return out

    def on_heard(self, id: PeerId) -> None:
        """Any sign of life is as good as an answer to a probe."""
        self._prober.cancel(id)

    def on_stream_lost(self, event: StreamLost, now: float) -> list[Effect]:
        """Only a reset or a proven absence counts. The other losses are left to the probes."""
        id = event.peer.id
        record = self._records.get(id)
        if self._left or record is None or record.certain or id == self._table.my_id:
            return []
        out: list[Effect] = []
        if event.loss is Loss.GONE:
            self._apply(Record(record.member, record.incarnation, _DEAD, True), now, out)
            self._spread(out)
        elif event.loss is Loss.RESET and record.state < _DEAD:
            self._resets[id] = self._resets.get(id, 0) + 1
            if self._resets[id] <= MAX_RESETS_PER_PERIOD:
                self._prober.probe(record.member, now, out, by_stream=True)
        return self._finish(out)

    def wake(self, now: float) -> list[Effect]:
        """Call after this process was suspended. Answers missed meanwhile count against nobody."""
        if self._left:
            return []
        self._prober.abandon()
        self._suspicions.restart(now)
        self._refute(self._table.mine.incarnation, now)  # whatever was said of us meanwhile
        out: list[Effect] = [WantContacts()]  # everyone we knew may be gone
        out.extend(self._healer.ask(member, now) for member in self._table.sample(WAKE_EXCHANGES))
        self._spread(out)
        return self._finish(out)

    def leave(self, now: float) -> list[Effect]:
        """Say goodbye. From here on the machine does nothing."""
        if self._left:
            return []
        self._left = True
        self._prober.abandon()
        mine = self._table.mine
        farewell = Record(mine.member, mine.incarnation, _LEFT, True)
        self._records[mine.member.id] = farewell
        message = Gossip(self._gossip.take((farewell,)))
        by_stream = self._prober.udp_blocked
        return self._finish([post(to, message, by_stream) for to in self._table.sample(FAREWELLS)])

    def _finish(self, out: list[Effect]) -> list[Effect]:
        self.deadline = min(self._next_period, self._prober.deadline)
        return out

    def _on_period(self, now: float, out: list[Effect]) -> None:
        self._told.clear()
        self._resets.clear()
        self._gossip.on_period()
        if target := self._table.next_target():
            self._prober.probe(target, now, out)
        for id in self._suspicions.due(now):
            self._prober.probe(self._records[id].member, now, out)
        self._healer.on_period(now, out)

    def _spread(self, out: list[Effect]) -> None:
        """Send fresh news on its own: probes alone would carry it too slowly."""
        if not self._gossip.has_fresh:
            return
        for member in self._table.sample(self._settings.gossip_fanout):
            if self._gossip.has_fresh and (records := self._gossip.take()):
                out.append(post(member, Gossip(records), self._prober.udp_blocked))

    def _on_failure(self, probe: Probe, now: float, out: list[Effect]) -> None:
        target = probe.target
        old = self._records[target.id]
        if old.incarnation != probe.incarnation:
            return  # the target has refuted a suspicion since the probe began
        witnesses = tuple(dict.fromkeys((*old.witnesses, self._table.my_id, *probe.witnesses)))
        new = Record(target, old.incarnation, _SUSPECT, witnesses=witnesses[:MAX_WITNESSES])
        if old.state is _SUSPECT and self._suspicions.has_expired(new, self._prober.healthy, now):
            self._apply(Record(target, old.incarnation, _DEAD), now, out)
            return
        if new.rank > old.rank:
            self._apply(new, now, out)
        self._suspicions.pursue(target.id)
        if old.state is _ALIVE:
            self._tell(new, out)
            self._chase_silent_helpers(probe, now, out)

    def _chase_silent_helpers(self, probe: Probe, now: float, out: list[Effect]) -> None:
        """Probe the helpers that did not answer, which uncovers a mass kill quickly."""
        for helper in probe.helpers or ():
            if (
                helper.id not in probe.witnesses
                and self.state(helper.id) is _ALIVE
                and self._prober.in_flight < MAX_PROBES_FOR_CHASING
            ):
                self._prober.probe(helper, now, out)

    def _receive(
        self, id: PeerId, message: SwimMessage, by_stream: bool, now: float, out: list[Effect]
    ) -> list[Effect]:
        accused = bool(message.records) and self._merge(id, message, now, out)
        record = self._records.get(id)
        if record is None:
            return self._finish(out)  # the sender's address is unknown; it will try a stream
        sender = record.member
        # Each side corrects the other at once: what we hold against it, and our own refutation.
        corrections: tuple[Record, ...] = (self._table.mine,) if accused else ()
        if record.state is not _ALIVE and self._should_tell(record):
            corrections += (record,)
        if isinstance(message, Ping):
            if message.target == self._table.my_id:
                records = self._gossip.take(corrections, news=record.state < _DEAD)
                pong = Pong(message.sequence, self._table.members, records)
                out.append(post(sender, pong, by_stream))
                corrections = ()
        elif isinstance(message, Pong):
            self._prober.on_pong(id, message.sequence, by_stream, out)
            if record.state is _ALIVE:
                self._healer.compare(sender, message.members, now, out)
        elif isinstance(message, PingFor):
            self._prober.on_ping_for(sender, message, by_stream, now, out)
        elif isinstance(message, Nack):
            self._prober.on_nack(id, message.sequence)
        elif isinstance(message, Join):
            out.append(self._healer.answer(sender, message, now))
            corrections = ()
        if corrections:
            out.append(post(sender, Gossip(self._gossip.take(corrections, news=False)), by_stream))
        return self._finish(out)

    def _merge(self, sender: PeerId, message: SwimMessage, now: float, out: list[Effect]) -> bool:
        """Take in what is new in a message. True if it speaks against this peer."""
        held, my_id = self._records.get, self._table.my_id
        whole_table = isinstance(message, (Join, Snapshot))
        # A peer that we hold dead has been cut off, and blames the others for it.
        cut_off = self.state(sender) is _DEAD
        accused = False
        for record in message.records:
            old = held(record.id)
            if old is record:
                continue
            id = record.id
            if id == my_id:
                accused |= self._on_claim_about_me(record, now)
            elif old is not None and record.rank <= old.rank:
                continue
            elif old is None and record.state is _SUSPECT:
                continue  # otherwise newcomers would pass dead members on as suspects for ever
            elif not whole_table:
                if not record.is_accusation:
                    self._apply(record, now, out)
                elif not cut_off:
                    self._on_accusation(old, record, now, out)
            elif old is None and record.state >= _DEAD:
                if isinstance(message, Snapshot):  # it lists only recent deaths of strangers
                    self._table.inherit(record, now)
            elif old and old.state < _DEAD and record.state is _DEAD and not record.certain:
                self._doubt(old, record.incarnation, now, out)
            else:
                self._apply(record, now, out, spread=id == sender and isinstance(message, Join))
        return accused

    def _on_accusation(
        self, old: Record | None, record: Record, now: float, out: list[Effect]
    ) -> None:
        if record.state is _SUSPECT:
            # Joins and deaths matter more, and the accuser tells the suspect itself.
            self._apply(record, now, out, spread=not self._gossip.is_crowded)
        elif now < self._wary_until and old and old.state < _DEAD:
            self._doubt(old, record.incarnation, now, out)
        else:
            self._apply(record, now, out)

    def _on_claim_about_me(self, record: Record, now: float) -> bool:
        if record.state is _ALIVE:
            return False
        if record.incarnation >= self._table.mine.incarnation:
            self._refute(record.incarnation, now)
            self._prober.note_slowness()
        return True

    def _refute(self, incarnation: int, now: float) -> None:
        me = self._table.mine.member
        self._records[me.id] = Record(me, incarnation + 1)
        # The fault that made us seem silent may have done the same to others. So we pass on no
        # accusation that we have, and for a while we check those that we hear.
        self._gossip.drop_accusations()
        self._wary_until = now + suspicion_timeout_s(self._settings, self._table.members)
        self._gossip.add(self._table.mine)

    def _doubt(self, old: Record, incarnation: int, now: float, out: list[Effect]) -> None:
        """A death that may date from a partition counts only as a suspicion."""
        suspicion = Record(old.member, incarnation, _SUSPECT)
        if suspicion.rank > old.rank:
            self._apply(suspicion, now, out, spread=False)
            self._suspicions.pursue(old.member.id)
            self._tell(suspicion, out)

    def _tell(self, record: Record, out: list[Effect]) -> None:
        records = self._gossip.take((record, self._table.mine), news=False)
        out.append(post(record.member, Gossip(records), self._prober.udp_blocked))

    def _should_tell(self, record: Record) -> bool:
        if record.state is _LEFT or record.member.id in self._told:
            return False
        self._told.add(record.member.id)
        return True

    def _apply(self, record: Record, now: float, out: list[Effect], spread: bool = True) -> None:
        """Accept a record about another member, which outranks the one that we hold."""
        id, state = record.id, record.state
        old = self._records.get(id)
        if not self._table.put(record, now):
            return
        if spread:
            self._gossip.add(record)
        if state is _SUSPECT:
            if old is None or old.state is not _SUSPECT or old.incarnation != record.incarnation:
                self._suspicions.begin(id, now)
        elif old is not None:
            self._suspicions.end(id)
            if state >= _DEAD:
                self._prober.cancel(id)
        if old is None:
            changed = state < _DEAD
        else:
            changed = state is not old.state or record.certain > old.certain
        if changed:
            out.append(Changed(record.member, state, record.certain))
