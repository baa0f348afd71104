"""Which of a notebook's calls are computed anew, and which are taken from an earlier kernel.

A cell that is run again computes anew, as it would with no pool. The ledger is told that the
earlier results are superseded, so that the latest ones count after a restart.
"""

from swimpool import process
from swimpool.capture.calls import Block
from swimpool.capture.pickling.values import dump_value
from swimpool.script import notebook
from swimpool.script.channel import Channel
from swimpool.script.replay.recorded_values import RecordedValues
from swimpool.stealing.ledger.entries import Recorded, Span
from swimpool.stealing.protocol.client import Cancel, KnownJob
from swimpool.stealing.replay import Plan, Replay, content_of
from swimpool.stealing.resources import UNLIMITED, Needs
from swimpool.text import counted

RERUN_KEY = b"rerun:"  # then a content, and how many of its repeats are superseded
ONCE = b"once:"  # begins the content of a `pool.once`


class Cells:
    def __init__(
        self,
        jobs: tuple[KnownJob, ...],
        records: RecordedValues,
        replay: Replay[Block],
        channel: Channel,
        asked_in: dict[bytes, int | None],
    ) -> None:
        self._replay = replay
        self._channel = channel
        self.asked_in = asked_in  # by content, the execution that last asked for it
        self._superseded: dict[bytes, int] = dict(sorted(records.under(RERUN_KEY).values()))
        for content, repeats in self._superseded.items():
            replay.supersede(content, repeats)
        self._inherited = {job.id for job in jobs}
        self._left_pending: dict[str, list[KnownJob]] = {}  # by earlier kernels, by name
        for job in jobs:
            if job.pending:
                self._left_pending.setdefault(job.name, []).append(job)
        self._told_in: dict[str, int | None] = {}  # by a function's name

    def plan_if_rerun(self, name: str, block: Block, needs: Needs | None) -> Plan | None:
        if not self._is_rerun(content := content_of(block)):
            return None
        self._replay.supersede(content, repeats := self._replay.repeats(content))
        self._record(content, repeats)
        return self._replay.whole(name, block, needs)

    def salt_of_once(self, fingerprint: bytes) -> bytes:
        if self._is_rerun(content := ONCE + fingerprint):
            self._superseded[content] = self._superseded.get(content, 0) + 1
            self._record(content, self._superseded[content])
        return self._superseded[content].to_bytes(8) if content in self._superseded else b""

    def tell_of_reuse(self, name: str, plan: Plan) -> None:
        if any(job.id in self._inherited for job, *_ in plan.pieces):
            self.tell(
                name, f"earlier calls of {name} are reused. Run it again to compute them anew."
            )

    def tell(self, name: str, text: str) -> None:
        """Once for each function and cell."""
        if self._told_in.get(name, -1) != notebook.execution():
            self._told_in[name] = notebook.execution()
            process.say(text)

    def drop_edited_calls(self, name: str, key: bytes) -> None:
        """What an earlier kernel has submitted of another version would hold up this one."""
        if not (jobs := self._left_pending.pop(name, None)):
            return
        unclaimed = {job.id for job in self._replay.unclaimed}
        edited = [job for job in jobs if job.function_key != key and job.id in unclaimed]
        token = self._channel.token()
        request = Cancel(token, tuple(Span(job.id, 0, UNLIMITED) for job in edited))
        if calls := sum(span.stop - span.start for span in self._channel.ask(token, request).spans):
            process.say(
                f"dropped {counted(calls, 'call')} of another version of {name}, which an earlier "
                "kernel had submitted and no peer had started"
            )

    def _is_rerun(self, content: bytes) -> bool:
        """With no cells to go by, every repeat is one."""
        execution, before = notebook.execution(), self.asked_in.get(content, -1)
        self.asked_in[content] = execution
        return before != -1 and (execution is None or execution != before)

    def _record(self, content: bytes, repeats: int) -> None:
        key = RERUN_KEY + content + repeats.to_bytes(8)
        self._channel.send(Recorded(key, dump_value((content, repeats)), lasting=True))
