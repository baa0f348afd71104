"""How a pool stands, as a notebook shows it."""

import html
from collections import Counter

from swimpool.script.client.fleet import Fleet
from swimpool.script.routing import Account
from swimpool.script.session import Session
from swimpool.stealing.protocol.summary import Summary
from swimpool.text import counted, natural, one_line, rate, shown_path

MAX_HOSTS = 6

_CELL = 'style="text-align: left"'


def table_of(session: Session, account: Account, fleet: Fleet | None) -> dict[str, str]:
    table = {"run": shown_path(fleet.session.run.name) if fleet else "private, on this machine"}
    if account.settled or session.forked or session.channel.closed.is_set():
        return table | {"state": "shut down"}
    standing = fleet.survey() if fleet else session.channel.survey()
    if (summary := standing.summary) is None:
        return table | {"state": "another peer is the seed for now"}
    table["calls"] = f"{summary.done:,} done, {summary.failed:,} failed, {summary.pending:,} left"
    if summary.pending and summary.calls_per_s:
        table["calls"] += f", at {rate(summary.calls_per_s)}"
    table["peers" if fleet else "workers"] = _peers(summary) if fleet else f"{summary.workers:,}"
    more = {
        "elements": "; ".join(fleet.prospects(standing)) if fleet else "",
        "waiting": " ".join(summary.waiting) if summary.workers else "",
        "warnings": " ".join(summary.warnings),
    }
    return table | {name: text for name, text in more.items() if text}


def render(table: dict[str, str]) -> dict[str, str]:
    """As plain text and as HTML."""
    rows = [(name, one_line(text)) for name, text in table.items()]
    cells = (f"<tr><th {_CELL}>{a}</th><td {_CELL}>{html.escape(b)}</td></tr>" for a, b in rows)
    return {
        "text/plain": "\n".join(["swimpool.Pool", *(f"  {a:<9}{b}" for a, b in rows)]),
        "text/html": f'<table class="tex2jax_ignore mathjax_ignore">{"".join(cells)}</table>',
    }


def _peers(summary: Summary) -> str:
    hosts = Counter(peer.member.host for peer in summary.peers if peer.workers)
    if not hosts:
        return "none"
    names = ", ".join(sorted(hosts, key=natural)[:MAX_HOSTS])
    names += f" and {len(hosts) - MAX_HOSTS:,} more" * (len(hosts) > MAX_HOSTS)
    return f"{hosts.total():,}, with {counted(summary.workers, 'worker')}, on {names}"
