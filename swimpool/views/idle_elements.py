"""The elements of the latest launch that could not work, grouped by their cause."""

import contextlib
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from swimpool.discovery.meeting import network_name
from swimpool.store import elements, publishing, submissions
from swimpool.store.elements import Note
from swimpool.text import counted, natural
from swimpool.views.runs import Run

MAX_READ = 64  # notes of one launch; any more are only counted
MAX_LINES = 30  # from the end of a cause
MAX_LABELS = 8  # in a heading
SILENT_S = 30.0  # an element with an empty log is taken to be starting for this long
FRESH_S = 2.0  # `status --watch` reads the notes this often
FAILED_AT_POOL = "could not work"

_TRACEBACK = re.compile(r'^[ |]*File ".*", line \d+', re.MULTILINE)
_latest: dict[tuple[str, object], tuple[float, list["Group"]]] = {}


@dataclass(slots=True)
class Group:
    what: str  # what happened to them
    cause: str  # of the first. The others' differ at most in numbers, or above the last line.
    count: int = 0
    labels: list[str] = field(default_factory=list)
    hosts: Counter[str] = field(default_factory=Counter)

    @property
    def heading(self) -> str:
        """Such as "2 elements (3, 4) could not work". The caller adds the hosts."""
        labels = ", ".join(self.labels[:MAX_LABELS]) + ", ..." * (len(self.labels) > MAX_LABELS)
        return counted(self.count, "element") + f" ({labels})" * bool(labels) + f" {self.what}"

    def as_fields(self) -> dict[str, Any]:
        return {
            "what": self.what,
            "count": self.count,
            "elements": self.labels,
            "hosts": dict(self.hosts),
            "cause": self.cause,
        }


def idle_elements(name: str, state: object = None) -> list[Group]:
    """Those of the run with this name. A recent answer is given again, if `state` is the same."""
    read_at, groups = _latest.get((name, state), (-FRESH_S, []))
    if state is None or time.monotonic() >= read_at + FRESH_S:
        with contextlib.suppress(OSError):  # the caller reports a run that cannot be read
            groups = [] if network_name(name) else _read(Run(name))
        _latest[name, state] = time.monotonic(), groups
    return groups


def _read(run: Run) -> list[Group]:
    groups: dict[object, Group] = {}
    unread = 0
    for launch in _current_launches(run):
        labels = sorted(elements.labels(run.directory, launch), key=natural)
        notes = filter(None, (elements.read(run.directory, launch, x) for x in labels[:MAX_READ]))
        for note in notes:
            if _is_put_right(run, note) or (not note.text and time.time() < note.unix_s + SILENT_S):
                continue
            what, lines = _what(note), note.text.splitlines()[-MAX_LINES:]
            kind = what, re.sub(r"\d+", "", "".join(lines[-1:]))
            group = groups.setdefault(kind, Group(what, "\n".join(lines)))
            group.count += 1
            group.labels += [note.label] * (note.label != note.host)
            group.hosts[note.host] += 1
        unread += len(labels[MAX_READ:])
    rest = [Group("besides these had not begun to work", "", unread)] if unread and groups else []
    return sorted(groups.values(), key=lambda group: -group.count) + rest


def _current_launches(run: Run) -> list[str]:
    """A submission's notes are out of date once there is a newer one, unless it leads the run."""
    if not (launches := elements.launches(run.directory)):
        return []
    submitted = [record.launch for record in submissions.read(run.directory)]
    claim = run.likely_claim()
    current = {*submitted[:1], claim.launch.id if claim and not claim.end else None}
    return sorted(each for each in launches if each in current or each not in submitted)


def _is_put_right(run: Run, note: Note) -> bool:
    """Whether the element left over an obstacle to the output, which is in place by now."""
    claim = run.likely_claim() if publishing.AFTER_OBSTACLE in note.text else None
    return claim is not None and publishing.is_published(run.directory, claim)


def _what(note: Note) -> str:
    if note.has_cause:
        return "left a warning" if note.text.startswith(elements.WARNING) else FAILED_AT_POOL
    if _TRACEBACK.search(note.text) or note.text.rpartition("\n")[2].startswith("swimpool: "):
        return "failed before joining the run"
    return "had not reached Pool()" + ", with nothing in the log" * (not note.text)
