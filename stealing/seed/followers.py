"""The seed's side of reports: their order, their acknowledgement, and the roll call."""

import math
from collections import deque
from dataclasses import dataclass

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.protocol.messages import Ack, Leadership, PeerInfo, Report, RollCall
from swimpool.stealing.protocol.outbox import Outbox

ROLL_CALL_S = 2.0  # how long a new seed waits to hear what everyone holds
ROLL_CALL_PER_PEER_S = 0.01  # each may need a handshake
ROLL_CALL_MIN_S = 0.1  # a seed that has only just started is still meeting the others
WAITS_PER_LIFE = 4
CALL_AGAIN_S = 3.0
ACK_EVERY_S = 0.5  # unless one is awaited; more often only frees a little memory sooner
ACK_ANYWAY_S = 1.0  # while nothing becomes safe
KEEP_DEAD_S = 10.0  # a leaving peer's last report may come after the news that it left


@dataclass(slots=True)
class Session:
    member: Member
    number: int
    received: int = 0
    safe: int = 0
    acked: int = 0  # so many the peer has been told are safe
    awaited: int = 0  # and of so many it wants to hear that at once
    acked_at: float = -math.inf
    answered: int = 0
    done_calls: int = 0  # that were accepted from it
    stopped: int = 0  # of its workers
    card: PeerInfo | None = None
    ends_at: float = math.inf  # the peer's time limit
    lapsed_at: float | None = None  # when it was found dead


class Followers:
    def __init__(
        self, out: Outbox, membership: Membership, office: Leadership, life_s: float, now: float
    ) -> None:
        """`life_s` is the time limit with which this peer started."""
        self._out = out
        self._longest_wait_s = life_s / WAITS_PER_LIFE
        self._membership = membership
        self.office = office
        self.open: dict[PeerId, Session] = {}
        self.version = 0  # rises when `present` changes
        self._counted = 0, 0
        self._unsafe: deque[tuple[int, Session, int]] = deque()  # by the length that makes it safe
        self._ack_due: dict[PeerId, Session] = {}
        self._absent = {member.id for member in (out.me, *membership.live)}
        self._roll_opens = now + (ROLL_CALL_MIN_S if office.term > 1 else 0.0)
        self._roll_closes = now + ROLL_CALL_S + ROLL_CALL_PER_PEER_S * len(membership.live)
        self.calling_roll = True
        self._call_at = now + CALL_AGAIN_S if membership.live else math.inf
        self.deadline = now
        self.call_everyone()

    def present(self) -> list[Member]:
        """The live peers that report to this seed, itself included."""
        return [s.member for s in self.open.values() if s.card and s.lapsed_at is None]

    def count_present(self) -> int:
        if self._counted[0] != self.version:
            self._counted = self.version, len(self.present())
        return self._counted[1]

    def wait_ends_at(self, since: float, wait_s: float) -> float:
        """A wait for other peers begins anew under each seed, so it must fit into a usual term."""
        return since + min(wait_s, self._longest_wait_s)

    def call_everyone(self) -> None:
        for member in (self._out.me, *self._membership.live):
            self.call(member)

    def call(self, member: Member, session: int = 0) -> None:
        self._out.send(member, RollCall(self.office, session))

    def on_alive(self, member: Member, now: float) -> None:
        session = self.open.get(member.id)
        if session is None or session.lapsed_at is not None:
            self.call(member)
            self._call_at = min(self._call_at, now + CALL_AGAIN_S)
            if self.calling_roll:
                self._absent.add(member.id)

    def lapse(self, peer: PeerId, now: float) -> None:
        """The peer is dead or out of reach. If it returns, it must open a new session."""
        self._absent.discard(peer)
        self._call_at = min(self._call_at, now + CALL_AGAIN_S)
        if (session := self.open.get(peer)) and session.lapsed_at is None:
            session.lapsed_at = now
            self.version += 1

    def admit(self, sender: Member, report: Report, now: float) -> Session | None:
        """Returns the report's session if it is the next one of it."""
        session = self.open.get(sender.id)
        if session and (report.session, report.number) < (session.number, session.received):
            return None
        if report.number == 0:
            done_calls = session.done_calls if session else 0
            session = self.open[sender.id] = Session(sender, report.session, done_calls=done_calls)
        elif not session or (report.session, report.number) != (session.number, session.received):
            self.call(sender, report.session)
            return None
        session.received += 1
        session.answered = max(session.answered, report.answered)
        session.stopped = report.stopped
        if report.awaited:
            session.awaited = session.received
        if report.card:
            session.card, session.ends_at = report.card, now + report.card.time_left_s
            self._absent.discard(sender.id)
            self.version += 1
            if not self._membership.is_live(sender.id):
                self.lapse(sender.id, now)
        if session.received > session.safe + 1 and now > session.acked_at + ACK_ANYWAY_S:
            self._ack_due[sender.id] = session
        return session

    def safe_at(self, length: int, session: Session) -> None:
        """The session's reports so far are safe once that many entries are."""
        self._unsafe.append((length, session, session.received))

    def poll(self, safe: int, now: float) -> None:
        while self._unsafe and self._unsafe[0][0] <= safe:
            _, session, received = self._unsafe.popleft()
            session.safe = received
            if session.acked < session.awaited or now >= session.acked_at + ACK_EVERY_S:
                self._ack_due[session.member.id] = session
        if self._ack_due:
            for session in self._ack_due.values():
                session.acked, session.acked_at = session.safe, now
                self._out.send(session.member, Ack(session.number, session.received, session.safe))
            self._ack_due.clear()
        if now >= self._call_at:
            self._call_again(now)
        self.deadline = self._call_at
        if self.calling_roll:
            ends = self._roll_closes if self._absent else self._roll_opens
            self.calling_roll = now < ends
            self.deadline = min(self.deadline, ends if self.calling_roll else math.inf)

    def _call_again(self, now: float) -> None:
        self._call_at = now + CALL_AGAIN_S
        for peer, session in list(self.open.items()):
            if session.lapsed_at is not None and now >= session.lapsed_at + KEEP_DEAD_S:
                del self.open[peer]
        for member in self._membership.live:
            known = self.open.get(member.id)
            if known is None or known.lapsed_at is not None:
                self.call(member)
