"""The seed's session with each peer: the order of its reports, their acks, and the roll call.

    none -> open      its report number 0 arrives, in answer to a `RollCall`
    open -> present   its `PeerInfo` arrives, and with that all that it holds
    any -> lapsed     it is dead or out of reach. If it returns, it must open a new session

Invariant: reports are admitted in order and once, and acked as safe only when their entries are.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

from swimpool.p2p.swim.membership import Membership, State
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.config import Config
from swimpool.stealing.protocol.messages import Ack, Leadership, PeerInfo, Report, RollCall
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.resources import Size
from swimpool.stealing.settings import DURABILITY, RECOVERY, STEALING


@dataclass(slots=True)
class Session:
    member: Member
    number: int
    received: int = 0
    safe: int = 0
    acked: int = 0  # so many the peer has been told are safe
    awaited: int = 0  # and of so many it wants to hear that at once
    acked_at: float = -math.inf
    news_at: float = -math.inf  # when it last reported an entry
    answered: int = 0
    done_calls: int = 0  # that were accepted from it
    stopped: int = 0  # of its workers
    waiting: int = 0  # of its calls, for their children
    leaving: bool = False
    info: PeerInfo | None = None
    ends_at: float = math.inf  # the peer's time limit
    lapsed_at: float | None = None  # when it was found dead

    @property
    def takes_calls(self) -> bool:
        return self.lapsed_at is None and not self.leaving

    def at_once(self, size: Size, now: float) -> int:
        """How many calls of this size it could be running."""
        if not (self.info and self.takes_calls):
            return 0
        has = replace(self.info.capacity, time_s=self.ends_at - now - RECOVERY.time_margin_s)
        return min(self.info.workers, has.at_once(size)) if has.holds(size) else 0


class Followers:
    def __init__(
        self,
        out: Outbox,
        membership: Membership,
        leadership: Leadership,
        config: Config,
        now: float,
    ) -> None:
        self._out = out
        self._longest_wait_s = config.time_limit_s / RECOVERY.waits_per_life
        self._membership = membership
        self.leadership = leadership
        self.open: dict[PeerId, Session] = {}  # with those that have lapsed a moment ago
        self.version = 0  # rises when `present` changes, or a peer begins to leave
        self._last_heard = b""  # of the other peers that have workers
        self._counted = 0, 0
        self._with_script: tuple[int, list[PeerId]] = 0, []
        self._unsafe: deque[tuple[int, Session, int]] = deque()  # by the length that makes it safe
        self._ack_due: dict[PeerId, Session] = {}
        self._ack_gap_s = DURABILITY.ack_every_s
        self._has_workers = config.workers > 0
        self.began_at = now
        self._begin_roll_call(now)
        self._call_at = now + RECOVERY.call_again_s if membership.live else math.inf
        self.deadline = now
        self._call_everyone()

    @property
    def is_small_run(self) -> bool:
        return STEALING.is_small_run(len(self.open))

    def present(self) -> list[Member]:
        """The live peers that report to this seed, itself included."""
        return [s.member for s in self.open.values() if s.info and s.lapsed_at is None]

    def likeliest_alive(self) -> Member | None:
        """Of the other peers that take calls."""
        session = self.open.get(self._last_heard)
        is_well = self._membership.state(self._last_heard) is State.ALIVE
        return session.member if session and session.takes_calls and is_well else None

    def working(self) -> list[Session]:
        """Those of them that have workers."""
        return [s for s in self.open.values() if s.info and s.info.workers and s.lapsed_at is None]

    def with_script(self) -> list[PeerId]:
        """Those of them that could run a script."""
        if self._with_script[0] != self.version:
            able = (s for s in self.open.values() if s.info and s.info.has_script and s.takes_calls)
            self._with_script = self.version, [session.member.id for session in able]
        return self._with_script[1]

    def count_present(self) -> int:
        if self._counted[0] != self.version:
            self._counted = self.version, len(self.present())
        return self._counted[1]

    def wait_ends_at(self, since: float, wait_s: float) -> float:
        """A wait for other peers begins anew under each seed, so it must fit into a usual term."""
        return since + min(wait_s, self._longest_wait_s)

    def launches(self) -> list[str]:
        """Those that have sent peers to this term."""
        return [s.info.launch for s in self.open.values() if s.info and s.info.launch]

    def raise_term(self, term: int) -> None:
        self.leadership = replace(self.leadership, term=term)
        self._call_everyone()

    def announce_heirs(self, heirs: tuple[PeerId, ...], script_follows: bool) -> None:
        self.leadership = replace(self.leadership, heirs=heirs, script_follows=script_follows)
        for member in self.present():
            self._out.send(member, self.leadership)

    def _begin_roll_call(self, now: float) -> None:
        live, is_first = self._membership.live, self.leadership.term == 1
        self._absent = {m.id for m in (self._out.me, *live)} - {m.id for m in self.present()}
        self._roll_earliest_end = now + (0.0 if is_first else RECOVERY.least_roll_call_s)
        self._roll_latest_end = (
            now + RECOVERY.roll_call_s + RECOVERY.roll_call_per_peer_s * len(live)
        )
        self.calling_roll = True

    def _call_everyone(self) -> None:
        for member in (self._out.me, *self._membership.live):
            self.send_roll_call(member)

    def send_roll_call(self, member: Member, session: int = 0) -> None:
        self._out.send(member, RollCall(self.leadership, session))

    def on_alive(self, member: Member, now: float) -> None:
        session = self.open.get(member.id)
        if session is None or session.lapsed_at is not None:
            self.send_roll_call(member)
            self._call_at = min(self._call_at, now + RECOVERY.call_again_s)
            if self.calling_roll:
                self._absent.add(member.id)
            elif not self._has_workers and not self.working():
                self._begin_roll_call(now)  # it may be the first of several that bring results

    def lapse(self, peer: PeerId, now: float) -> None:
        """The peer is dead or out of reach. If it returns, it must open a new session."""
        self._absent.discard(peer)
        self._call_at = min(self._call_at, now + RECOVERY.call_again_s)
        if (session := self.open.get(peer)) and session.lapsed_at is None:
            session.lapsed_at = now
            self.version += 1

    def admit(self, sender: Member, report: Report, now: float) -> bool:
        """Returns whether the report is the next one of its session."""
        session = self.open.get(sender.id)
        if session and (report.session, report.number) < (session.number, session.received):
            return False
        if report.number == 0:
            done_calls = session.done_calls if session else 0
            session = self.open[sender.id] = Session(sender, report.session, done_calls=done_calls)
        elif not session or (report.session, report.number) != (session.number, session.received):
            self.send_roll_call(sender, report.session)
            return False
        session.received += 1
        if report.entries:
            session.news_at = now
        if session.info and session.info.workers and sender.id != self._out.me.id:
            self._last_heard = sender.id
        session.answered = max(session.answered, report.answered)
        session.stopped, session.waiting = report.stopped, report.waiting
        self.version += session.leaving != report.leaving
        session.leaving = report.leaving
        if report.awaited:
            session.awaited = session.received
        if report.info:
            session.info, session.ends_at = report.info, now + report.info.time_left_s
            self._absent.discard(sender.id)
            self.version += 1
            gap_s = min(len(self.open) * DURABILITY.ack_gap_per_peer_s, DURABILITY.most_ack_gap_s)
            self._ack_gap_s = max(DURABILITY.ack_every_s, gap_s)
            if not self._membership.is_live(sender.id):
                self.lapse(sender.id, now)
        overdue_at = session.acked_at + max(DURABILITY.ack_anyway_s, self._ack_gap_s)
        if now > overdue_at and self.has_unsafe_reports(sender.id):
            self._ack_due[sender.id] = session
        return True

    def has_unsafe_reports(self, peer: PeerId) -> bool:
        """Before the one that was just admitted."""
        session = self.open[peer]
        return session.safe < session.received - 1

    def on_logged(self, peer: PeerId, done_calls: int, length: int) -> None:
        """Its last report finished so many calls, and is safe once `length` entries are."""
        session = self.open[peer]
        session.done_calls += done_calls
        self._unsafe.append((length, session, session.received))

    def poll(self, safe: int, between_losses_s: float, now: float) -> None:
        while self._unsafe and self._unsafe[0][0] <= safe:
            _, session, received = self._unsafe.popleft()
            session.safe = received
            if session.acked < session.awaited or now >= session.acked_at + self._ack_gap_s:
                self._ack_due[session.member.id] = session
        if self._ack_due:
            for session in self._ack_due.values():
                session.acked, session.acked_at = session.safe, now
                ack = Ack(session.number, session.received, session.safe, between_losses_s)
                self._out.send(session.member, ack)
            self._ack_due.clear()
        if now >= self._call_at:
            self._call_again(now)
        self.deadline = self._call_at
        if self.calling_roll:
            ends = self._roll_latest_end if self._absent else self._roll_earliest_end
            self.calling_roll = now < ends
            self.deadline = min(self.deadline, ends if self.calling_roll else math.inf)

    def _call_again(self, now: float) -> None:
        self._call_at = now + RECOVERY.call_again_s
        for peer, session in list(self.open.items()):
            if session.lapsed_at is not None and now >= session.lapsed_at + RECOVERY.keep_dead_s:
                del self.open[peer]
        for member in self._membership.live:
            known = self.open.get(member.id)
            if known is None or known.lapsed_at is not None:
                self.send_roll_call(member)
