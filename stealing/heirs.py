"""Whom the seed appoints to follow it."""

from collections.abc import Iterable, Sequence

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.sessions import Session

TENURE_S = 600.0  # how much more time a peer must have left to replace an heir


def choose_heirs(
    seed: Member, sessions: Iterable[Session], current: Sequence[PeerId], count: int
) -> list[Member]:
    """Prefers peers that can lead, then other hosts, then the most time left.

    Peers that start together reach their time limit together. Those already in office stay in
    front, since their copies are the most complete.
    """
    candidates = [s for s in sessions if s.card and s.lapsed_at is None and s.member.id != seed.id]
    hosts = {seed.host}
    chosen: list[Member] = []

    def merit(session: Session) -> tuple[bool, bool, float, bool]:
        serving = session.member.id in current
        return (
            bool(session.card and session.card.can_lead),
            session.member.host not in hosts,
            session.ends_at + TENURE_S * serving,
            serving,
        )

    while candidates and len(chosen) < count:
        best = max(candidates, key=merit)
        candidates = [session for session in candidates if session is not best]
        hosts.add(best.member.host)
        chosen.append(best.member)
    return sorted(chosen, key=lambda heir: [*current, heir.id].index(heir.id))
