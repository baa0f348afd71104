"""When to exchange whole tables, so that gaps in gossip close, partitions heal and groups merge."""

from random import Random

from swimpool.p2p.swim.effects import Effect, WantContacts
from swimpool.p2p.swim.messages import Join, Snapshot
from swimpool.p2p.swim.settings import (
    Settings,
    contacts_interval_s,
    repair_interval_s,
    retry_interval_s,
    sync_interval_s,
)
from swimpool.p2p.swim.table import Table
from swimpool.p2p.wire import Member, Send


class _Chore:
    """Something to do now and then, at an interval that may change while it waits."""

    def __init__(self, rng: Random, period_s: float) -> None:
        self._period_s = period_s
        self._progress = rng.random()  # peers that start together must not act together

    def is_due(self, interval_s: float) -> bool:
        """To be asked once in each period."""
        self._progress += self._period_s / interval_s
        if self._progress < 1:
            return False
        self._progress %= 1
        return True


class Healer:
    def __init__(self, table: Table, rng: Random, now: float, settings: Settings) -> None:
        self._table = table
        self._settings = settings
        self._sync, self._retry, self._contacts = (_Chore(rng, settings.period_s) for _ in range(3))
        self._started_at = now
        self._exchanged_at = now
        self._had_company_at = now

    def ask(self, member: Member, now: float) -> Effect:
        return Send(member, Join(self._table.snapshot(now)))

    def answer(self, member: Member, join: Join, now: float) -> Effect:
        return Send(member, Snapshot(self._table.news_for(join.records, now)))

    def compare(self, member: Member, theirs: int, now: float, out: list[Effect]) -> None:
        """Exchange tables with a member that counts differently, unless we just have."""
        ours = self._table.members
        if theirs == ours:
            return
        interval_s = repair_interval_s(self._settings, ours, theirs, now - self._started_at)
        if now - self._exchanged_at >= interval_s:
            self._exchanged_at = now
            out.append(self.ask(member, now))

    def on_period(self, now: float, out: list[Effect]) -> None:
        table, settings, members = self._table, self._settings, self._table.members
        table.forget_dead(before=now - settings.forget_s)
        if table.live:
            self._had_company_at = now
        if self._sync.is_due(sync_interval_s(settings, members)):
            out.extend(self.ask(member, now) for member in table.sample(1))
        if self._retry.is_due(retry_interval_s(settings, members)) and (
            dead := table.doubtfully_dead()
        ):
            out.append(self.ask(dead, now))
        alone_s = now - self._had_company_at
        if self._contacts.is_due(contacts_interval_s(settings, members, alone_s)):
            out.append(WantContacts())
