"""What calls have printed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TextIO

from swimpool.capture.describing import describe_call
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Job, Span
from swimpool.store.call_logs import Output, read_call_logs
from swimpool.text import call_id, one_line, printable
from swimpool.views.calls import Index

LAST_LINES = 10
LAST_BYTES = 4 << 10
MAX_GROUPED_BYTES = 64 << 20  # of one peer's output; calls that printed on are listed again

Attempt = tuple[PeerId, Span | None]


def write_logs(index: Index, call: tuple[Job, int] | None, file: TextIO) -> bool:
    """Of one call, or of all that the latest launch has asked for. Returns whether there is any."""
    jobs = {job.id: job for job in ([call[0]] if call else index.jobs())}
    inputs = lru_cache(4)(lambda job: index.inputs(jobs[job]))

    def is_wanted(span: Span | None) -> bool:
        if span is None or span.job not in jobs:
            return span is None and call is None
        if call:
            return span.start <= call[1] < span.stop
        return bool(index.ledger.jobs[span.job].asked.within(span.start, span.stop))

    def title(span: Span | None) -> str:
        if span is None:
            return "between calls"
        job, first = jobs[span.job], call_id(span.job, span.start)
        if span.stop - span.start > 1:
            return (
                f"one of the calls of {job.name} from {first} to {call_id(job.id, span.stop - 1)}"
            )
        return f"{describe_call(job.name, inputs(job.id), span.start)} [{first}]"

    groups = _grouped(index, is_wanted)
    found = False
    for (peer, span), outputs in sorted(groups, key=lambda g: g[1][0].unix_s) if call else groups:
        where = f" on {member.host}" if (member := index.members.get(peer)) else ""
        file.write(one_line(f"== {title(span)}{where}") + "\n")
        file.write(_text(b"".join(output.data for output in outputs)))
        found = True
    return found


def last_lines(index: Index, calls: Iterable[tuple[JobId, int, PeerId | None]]) -> list[str]:
    """For each of these calls, the end of what it has printed on that peer, or on any if None."""
    wanted: dict[JobId, list[tuple[int, int, PeerId | None]]] = defaultdict(list)
    ends: list[list[Output]] = []
    for job, at, peer in calls:
        wanted[job].append((len(ends), at, peer))
        ends.append([])
    for author, item in read_call_logs(index.directory) if ends else ():
        if isinstance(item, Output) and (span := item.span):
            for number, at, peer in wanted.get(span.job, ()):
                if span.start <= at < span.stop and peer in (None, author):
                    end = Output(span, item.unix_s, item.data[-LAST_BYTES:])
                    ends[number] = sorted([*ends[number], end], key=lambda e: e.unix_s)[
                        -LAST_LINES:
                    ]
    return [_end_of(outputs) for outputs in ends]


def _end_of(outputs: list[Output]) -> str:
    text = _text(b"".join(output.data for output in outputs)[-LAST_BYTES:])
    is_shared = any(each.span and each.span.stop - each.span.start > 1 for each in outputs)
    note = ["(some of this may be by other quick calls)\n"] * is_shared
    return "".join(note + text.splitlines(keepends=True)[-LAST_LINES:])


def _grouped(
    index: Index, is_wanted: Callable[[Span | None], bool]
) -> Iterator[tuple[Attempt, list[Output]]]:
    """A peer's workers print at the same time, so its file has their calls mixed."""
    groups: dict[Attempt, list[Output]] = defaultdict(list)
    last_peer, size = b"", 0
    for peer, item in read_call_logs(index.directory):
        if isinstance(item, Output) and is_wanted(item.span):
            if peer != last_peer or size > MAX_GROUPED_BYTES:
                yield from groups.items()
                groups, last_peer, size = defaultdict(list), peer, 0
            groups[peer, item.span].append(item)
            size += len(item.data)
    yield from groups.items()


def _text(data: bytes) -> str:
    """A bar that was redrawn with carriage returns becomes lines."""
    lines = (line.decode(errors="backslashreplace") for line in data.splitlines())
    return "".join(printable(line) + "\n" for line in lines)
