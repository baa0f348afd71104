"""The story of one call, for the report of a violation."""

from swimpool.sims.record import Life, Record

MAX_LINES = 80


def history(record: Record, call: int) -> list[str]:
    events: list[tuple[float, str]] = []
    involved = {life: None for life in record.lives if life.offices}
    for transfer in record.transfers:
        if any(call in calls for calls in transfer.calls):
            verb = "lets it be stolen by" if transfer.stolen else "grants it to"
            events.append((transfer.at, f"{transfer.giver} {verb} {transfer.taker}"))
            involved.update({transfer.giver: None, transfer.taker: None})
    for execution in record.by_call.get(call, ()):
        involved[execution.life] = None
        events.append((execution.began_at, f"{execution.life} begins it"))
        if execution.ended_at is not None:
            events.append((execution.ended_at, f"on {execution.life} it {execution.fate.value}"))
    for at, life, calls in record.deliveries:
        if call in calls:
            events.append((at, f"the script on {life} gets its result"))
    for life in involved:
        events += _events_of(life)
    events.sort(key=lambda event: event[0])
    lines = [f"  {at:10.3f}  {text}" for at, text in events]
    if len(lines) > MAX_LINES:
        lines[: -MAX_LINES + 1] = [f"  ({len(lines) - MAX_LINES + 1} earlier events)"]
    return [f"The history of call {call}:", *lines]


def _events_of(life: Life) -> list[tuple[float, str]]:
    events = []
    for spans, verbs in (
        (life.offices, ("becomes the seed", "leaves office")),
        (life.stops, ("is stopped", "continues")),
    ):
        for span in spans:
            events += [(at, f"{life} {verb}") for at, verb in zip(span, verbs, strict=False)]
    if life.ended_at is not None and life.leaving:
        events.append((life.ended_at, f"{life} {life.leaving.value}"))
    return events
