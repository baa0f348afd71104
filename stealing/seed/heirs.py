"""Whom the seed appoints to succeed it."""

from collections.abc import Iterable, Sequence

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.seed.followers import Session
from swimpool.stealing.settings import DURABILITY


def choose_heirs(
    seed: Member, followers: Iterable[Session], current: Sequence[PeerId], count: int
) -> list[Member]:
    """Prefers peers with the launch's script, then other hosts, then the most time left.

    Peers that start together reach their time limit together, so those that end last are best.
    The present heirs stay in front, since their copies are the most complete.
    """
    candidates = [s for s in followers if s.info and s.lapsed_at is None and s.member.id != seed.id]
    candidates = [session for session in candidates if not session.member.zone]
    hosts = {seed.host}
    chosen: list[Member] = []

    def merit(session: Session) -> tuple[tuple[bool, bool], float, bool]:
        serving = session.member.id in current
        return _fitness(session), session.ends_at + DURABILITY.heir_tenure_s * serving, serving

    candidates.sort(key=merit, reverse=True)
    while candidates and len(chosen) < count:
        first = candidates[0]
        apart = (s for s in candidates if s.member.host not in hosts)
        best = next((s for s in apart if _fitness(s) == _fitness(first)), first)
        candidates.remove(best)
        hosts.add(best.member.host)
        chosen.append(best.member)
    return sorted(chosen, key=lambda heir: [*current, heir.id].index(heir.id))


def _fitness(session: Session) -> tuple[bool, bool]:
    assert session.info
    return session.info.has_script, session.info.has_launchs_code
