"""What `swimpool status` tells, as plain values. The names are those of its JSON."""

import time
from dataclasses import asdict
from typing import Any

from swimpool.stealing.protocol.summary import OverdueCall, PeerSummary
from swimpool.stealing.resources import host_key
from swimpool.store.run_state import RunState
from swimpool.views.idle_elements import idle_elements
from swimpool.views.status import Status


def is_on(peer: PeerSummary, name: str) -> bool:
    """Whether the peer is on that host. Domains are compared only if both names have one."""
    host, name = peer.member.host.lower(), name.lower()
    return host == name if "." in host and "." in name else host_key(host) == host_key(name)


def listed_peers(run_status: Status, hosts: tuple[str, ...]) -> list[PeerSummary]:
    return [p for p in run_status.peers if not hosts or any(is_on(p, name) for name in hosts)]


def as_fields(run_status: Status, hosts: tuple[str, ...]) -> dict[str, Any]:
    summary = run_status.summary
    reused = summary.reused if summary else None
    return {
        "run": run_status.run,
        "state": run_status.state.name.lower(),
        "note": run_status.note,
        "done": summary and summary.done,
        "failed": summary and summary.failed,
        "left": summary and summary.pending,
        "parents": summary and summary.parents,
        "depth": summary and summary.depth,
        "calls_per_s": summary.calls_per_s if summary and run_status.led else None,
        "seconds_left": run_status.seconds_left,
        "queued": run_status.queued,
        "resume": run_status.resume,
        "peers": [_peer_fields(peer, run_status) for peer in listed_peers(run_status, hosts)],
        "benched": benched(run_status),
        "elements": [
            group.as_fields() for group in idle_elements(run_status.run, run_status.state)
        ],
        "waiting": waiting(run_status),
        "overdue": [
            asdict(call) | {"element": call.element or None} for call in overdue(run_status)
        ],
        "warnings": list(summary.warnings) if summary else [],
        "reused": reused.calls if reused else summary and 0,
        "reused_since": reused and reused.oldest_unix_s,
    }


def waiting(run_status: Status) -> list[str]:
    """Why some calls can run on no live peer."""
    unended = run_status.state in (RunState.RUNNING, RunState.INCOMPLETE)
    return list(run_status.summary.waiting) if run_status.summary and unended else []


def overdue(run_status: Status) -> tuple[OverdueCall, ...]:
    return run_status.summary.overdue if run_status.summary and run_status.led else ()


def benched(run_status: Status) -> list[dict[str, Any]]:
    """Each traceback comes once, with the peers that had it."""
    if not run_status.summary or not run_status.summary.benched:
        return []
    from swimpool.capture.errors import error_text

    groups: dict[str, dict[bytes, str]] = {}
    for entry in run_status.summary.benched:
        groups.setdefault(error_text(entry.error), {})[entry.peer] = entry.host
    return [
        {"peers": len(hosts), "hosts": sorted(set(hosts.values())), "traceback": text}
        for text, hosts in groups.items()
    ]


def saved_ago_s(peer: PeerSummary, run_status: Status) -> list[float | None]:
    """For each of the peer's running calls, the age of its last save, if it has one."""
    now_s = (run_status.summary and run_status.summary.unix_s) or time.time()
    times = peer.saved_unix_s or [0.0] * len(peer.running)
    return [max(0.0, now_s - saved_s) if saved_s else None for saved_s in times]


def _peer_fields(peer: PeerSummary, run_status: Status) -> dict[str, Any]:
    return {
        "id": peer.member.id.hex()[:6],
        "host": peer.member.host,
        "element": peer.member.label or None,
        "role": peer.role,
        "state": "suspect" if peer.suspect else "alive",
        "workers": peer.workers,
        "done": peer.done,
        "held": peer.held,
        "running": list(peer.running),
        "saved_ago_s": saved_ago_s(peer, run_status),
    }
