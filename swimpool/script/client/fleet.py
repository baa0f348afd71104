"""The peers that a pool has launched. It tops them up, and tells why calls are waiting."""

import threading
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from swimpool import process
from swimpool.capture import start
from swimpool.capture.state.process import originals
from swimpool.discovery.meeting import network_name
from swimpool.ipc.script_messages import OpenTunnels, Standing, TunnelState
from swimpool.script.run_session import RunSession
from swimpool.settings import FORWARD_VARIABLE
from swimpool.stealing.protocol.summary import NO_WORKERS
from swimpool.store import submissions
from swimpool.store.resuming import join, quote
from swimpool.text import counted

if TYPE_CHECKING:
    from swimpool.launchers.joiners import Joiners, Keywords
    from swimpool.launchers.supply import Supply

LOOK_EVERY_S = 0.5
EXPLAIN_AFTER_S = 2.0
EXPLAIN_AGAIN_S = (30.0, 600.0)  # while nothing changes, at first and at last
SLOW_TUNNEL_S = 10.0


@dataclass
class _Holdup:
    """A time in which calls can start on no peer."""

    since: float
    said: str = ""  # its last explanation, without the counts
    say_again_at: float = 0.0
    pause_s: float = EXPLAIN_AGAIN_S[0]


class Fleet:
    def __init__(self, session: RunSession) -> None:
        self.session = session
        self._supplies: dict[str, Supply] = {}  # by kind
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._holdup: _Holdup | None = None
        if not session.settings.works_here:
            self._begin_watching()

    def launch(self, n: int | None, options: "Keywords") -> None:
        from swimpool.launchers.joiners import read_request

        request, dry_run = read_request(n, options), bool(options.get("dry_run"))
        if request.tunnel:
            self._open_tunnels(request, dry_run)
        else:
            self._supply(request, dry_run)
        if not dry_run:
            self.session.has_launched = True
            self._begin_watching()

    def survey(self) -> Standing:
        standing = self.session.channel.survey()
        with self._lock:
            for supply in self._supplies.values():
                supply.observe(standing.summary.peers if standing.summary else ())
        return standing

    def prospects(self, standing: Standing) -> list[str]:
        """The peers that are on their way, and why others will not come."""
        with self._lock:
            found = [each.prospect() for each in self._supplies.values()]
        found += (_tunnel_text(state) for state in standing.tunnels if not state.is_open)
        return list(filter(None, found))

    def _variables(self, request: "Joiners") -> dict[str, str]:
        """The pool's settings, which hold for its peers too."""
        settings = self.session.settings
        found = {
            "SWIMPOOL_REPLICAS": str(settings.replicas),
            "SWIMPOOL_IDLE_TIMEOUT": f"{settings.idle_timeout_s:f}",
            "SWIMPOOL_GRACE": f"{settings.grace_s:f}",
            FORWARD_VARIABLE: "1" * (settings.forward_output or request.tunnel),
        }
        if settings.workers and not request.wanted.cpus:
            found["SWIMPOOL_MAX_WORKERS"] = str(settings.workers)
        return found

    def _supply(self, request: "Joiners", dry_run: bool) -> None:
        from swimpool.launchers.supply import Supply

        session = self.session
        plan = request.plan(session.launch_id, session.run.name, session.launch_records())
        plan = replace(
            plan, more_variables=lambda: self._variables(request) | originals(start.environment())
        )
        supply = Supply(request, plan)
        if dry_run:
            process.say(f"this would be submitted:\n{supply.describe()}")
            return
        with self._lock:
            supply.begin()
            self._supplies[request.kind] = supply

    def _open_tunnels(self, request: "Joiners", dry_run: bool) -> None:
        from swimpool.launchers.tunnels import plan_tunnels

        channel = self.session.channel
        secret = self.session.secret + (network_name(self.session.run.name) or "").encode()
        tunnels = plan_tunnels(request, secret, self._variables(request))
        if dry_run:
            process.say("\n".join(["this would be run:", *(join(t.command) for t in tunnels)]))
            return
        self.session.sends_references = False
        channel.send(OpenTunnels(tuple(tunnels)))
        names, explain_at = {each.name for each in tunnels}, time.monotonic() + SLOW_TUNNEL_S
        while True:
            states = [state for state in channel.survey().tunnels if state.name in names]
            slow = [state.host for state in states if not (state.is_open or state.trouble)]
            if not slow:
                break
            if time.monotonic() >= explain_at:
                explain_at = float("inf")
                process.say(f"waiting for {', '.join(dict.fromkeys(slow))} to answer")
            time.sleep(LOOK_EVERY_S / 10)
        failures = list(dict.fromkeys(f"{s.host}: {s.trouble}" for s in states if not s.is_open))
        if not (opened := sum(state.is_open for state in states)):
            channel.send(OpenTunnels((), tuple(names)))
            raise OSError("\n".join(["no tunnel could be opened.", *failures]))
        for failure in failures:
            process.say(f"going on, and trying again, without {failure}")
        process.say(f"reached {counted(opened, 'peer')} by ssh")

    def _begin_watching(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, name="swimpool-fleet", daemon=True)
            with process.signals_held():
                self._thread.start()

    def _watch(self) -> None:
        tally, channel, has_calls = self.session.tally, self.session.channel, True
        while not channel.closed.wait(LOOK_EVERY_S):
            if has_calls or tally.over < tally.submitted:  # an earlier script may have left some
                standing = self.survey()
                has_calls = bool(standing.summary and standing.summary.pending)
                if self._supplies:
                    self._top_up(standing)
                self._explain(standing)

    def _top_up(self, standing: Standing) -> None:
        from swimpool.launchers.supply import share_out

        with self._lock:
            supplies = list(self._supplies.values())
            for supply, wanted in share_out(dict(standing.backlog), supplies).items():
                has_submitted = supply.top_up(wanted)
                if has_submitted and supply.run_has_ended():  # after its elements were cancelled
                    submissions.cancel_pending(self.session.launch_records())

    def _explain(self, standing: Standing) -> None:
        tally, summary, now = self.session.tally, standing.summary, time.monotonic()
        reasons = [each for each in summary.waiting if each != NO_WORKERS] if summary else []
        if not (summary and summary.pending and (reasons or not summary.workers)):
            tally.holdup, self._holdup = "", None
            return
        holdup = self._holdup = self._holdup or _Holdup(now)
        if now < holdup.since + EXPLAIN_AFTER_S:
            return
        run = quote(self.session.run.name)
        nobody = (
            f"nothing is queued. pool.launch(n) starts peers, and so does `swimpool join {run}`"
        )
        prospects = "; ".join(self.prospects(standing))
        if summary.workers:
            tally.holdup = f"{' '.join(reasons)} ({prospects or 'Nothing is queued.'})"
        else:
            tally.holdup = f"no peer is there: {prospects or nobody}"
        gist = "".join(filter(str.isalpha, tally.holdup))
        if not tally.shows_holdup and (gist != holdup.said or now >= holdup.say_again_at):
            holdup.said, holdup.say_again_at = gist, now + holdup.pause_s
            holdup.pause_s = min(2 * holdup.pause_s, EXPLAIN_AGAIN_S[1])
            process.say(f"waiting with {counted(summary.pending, 'call')}, since {tally.holdup}")


def _tunnel_text(state: TunnelState) -> str:
    how = f"closed ({state.trouble})" if state.trouble else "opening"
    return f"the tunnel to {state.host} is {how}"
