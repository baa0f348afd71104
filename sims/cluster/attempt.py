"""An attempt at a call that checkpoints. The production `SaveSchedule` says when it saves."""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from swimpool.sims.clock import Pipe
from swimpool.sims.cluster.environment import Environment
from swimpool.sims.trace import Execution
from swimpool.stealing.ids import BlobId, blob_id
from swimpool.stealing.ledger.entries import Blob, Occasion, Saved
from swimpool.stealing.protocol.events import Noted
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.save_schedule import SaveSchedule
from swimpool.stealing.settings import CHECKPOINTS

_STATE = struct.Struct("<II")  # the call, and its steps


@dataclass(eq=False)
class Attempt:
    _env: Environment
    _execution: Execution
    _call: Range
    _pipe: Pipe
    _forecast: Callable[[], float]
    _on_end: Callable[[], None]  # it has made its last step

    def begin(self, blobs: Mapping[BlobId, bytes]) -> None:
        env, execution, time = self._env, self._execution, self._pipe.time
        workload, peer, distrusted = env.program.workload, execution.peer, self._call.distrusted
        self.folder = f"{execution.call} {self._call.job.id.hex()}"
        self._cost_s = workload.save_s or 0.0
        self._step_s = env.program.seconds[execution.call] / workload.steps
        self._schedule = SaveSchedule(time.now, peer.started_at + peer.capacity.time_s)
        self._on_saved: Callable[[], None] | None = None  # once it is warned
        self._is_saving = False
        self._plans = 0  # the last one counts
        self._told_at = time.now
        on_disk = env.directory.states.get(self.folder, [])
        on_disk[:] = [steps for steps in on_disk if not 0 < distrusted <= steps]
        owner, self._steps = execution.call, max(on_disk, default=0)
        if self._call.states:
            owner, self._steps = _STATE.unpack(blobs[self._call.states[0]])
        env.save_checks.on_resume(execution, owner, self._steps, distrusted)
        if self._steps:
            self._tell(Occasion.RESUMED, None)
        self._work()

    def warn(self, on_saved: Callable[[], None]) -> None:
        self._on_saved = on_saved
        if not self._is_saving:
            self._plan(int((self._pipe.time.now - self._since) / self._step_s) + 1)

    def _work(self) -> None:
        self._since = now = self._pipe.time.now
        self._plan(max(1, math.ceil((self._schedule.due_at - now) / self._step_s)))

    def _plan(self, steps: int) -> None:
        """The next save comes after so many steps."""
        left, time = self._env.program.workload.steps - self._steps, self._pipe.time
        self._plans += 1
        wait_s = max(0.0, self._since + min(steps, left) * self._step_s - time.now)
        time.after(wait_s, self._on_step, self._plans, min(steps, left), steps >= left)

    def _on_step(self, plan: int, steps: int, is_last: bool) -> None:
        if plan == self._plans and self._execution.ended_at is None:
            self._steps += steps
            if is_last and not self._on_saved:
                self._on_end()
            else:
                self._is_saving = True
                self._pipe.time.after(self._cost_s, self._save)

    def _save(self) -> None:
        env, self._is_saving = self._env, False
        if self._execution.ended_at is not None:
            return
        env.save_checks.on_save(self._execution, self._steps)
        data = _STATE.pack(self._execution.call, self._steps)
        if env.on_disk:
            states = [*env.directory.states.get(self.folder, ()), self._steps]
            env.directory.states[self.folder] = sorted(states)[-CHECKPOINTS.states_kept :]
        occasion = Occasion.WARNING if self._on_saved else Occasion.ROUTINE
        self._tell(occasion, None if env.on_disk else Blob(blob_id(data), data))
        if self._on_saved:
            self._on_saved()
        else:
            now = self._pipe.time.now
            self._schedule.on_save(now, self._cost_s, self._step_s, self._forecast())
            self._work()

    def _tell(self, occasion: Occasion, state: Blob | None) -> None:
        now, peer = self._pipe.time.now, self._execution.peer.member.id
        worked_s, self._told_at = now - self._told_at, now
        stalled_s = 0.0 if occasion is Occasion.RESUMED else self._cost_s
        progress = self._steps, False, worked_s, stalled_s, self._env.clock.now
        self._pipe.write(Noted(Saved(self._call.span(), peer, occasion, *progress, state)))
