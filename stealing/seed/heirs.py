"""Whom the seed appoints to succeed it."""

from collections.abc import Iterable, Sequence

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.seed.followers import Session
from swimpool.stealing.settings import DURABILITY


def choose_heirs(
    seed: Member, followers: Iterable[Session], current: Sequence[PeerId], count: int
) -> list[Member]:
    """Prefers peers with the launch's code, then other hosts, then the most time left.

    Peers that start together reach their time limit together, so those that end last are best.
    The present heirs stay in front, since their copies are the most complete.
    """
    candidates = [s for s in followers if s.info and s.lapsed_at is None and s.member.id != seed.id]
    hosts = {seed.host}
    chosen: list[Member] = []

    def merit(session: Session) -> tuple[bool, float, bool]:
        serving = session.member.id in current
        return _is_unedited(session), session.ends_at + DURABILITY.heir_tenure_s * serving, serving

    candidates.sort(key=merit, reverse=True)
    while candidates and len(chosen) < count:
        first = candidates[0]
        apart = (s for s in candidates if s.member.host not in hosts)
        best = next((s for s in apart if _is_unedited(s) == _is_unedited(first)), first)
        candidates.remove(best)
        hosts.add(best.member.host)
        chosen.append(best.member)
    return sorted(chosen, key=lambda heir: [*current, heir.id].index(heir.id))


def _is_unedited(session: Session) -> bool:
    return session.info is not None and session.info.has_launchs_code
