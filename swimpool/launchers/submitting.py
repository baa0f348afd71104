"""A launch's first submission to a scheduler, and what the user is told of it."""

import os
import re
import shlex
import shutil
import signal

from swimpool.launchers.backends.builtin import BuiltIn, accepted
from swimpool.launchers.keeper import Keeper
from swimpool.launchers.plan import Plan
from swimpool.launchers.protocol import Launcher
from swimpool.launchers.watcher import LaunchWatcher
from swimpool.process import say
from swimpool.store import fresh, submissions
from swimpool.text import counted


def describe(plan: Plan, launcher: Launcher, count: int) -> str:
    """What `submit` would do."""
    array = plan.array(1, count)
    request = launcher.describe(array) if isinstance(launcher, BuiltIn) else f"# {plan.on}: {array}"
    heading = "# Each element runs, in this folder and with this environment:"
    return f"{request}\n{heading}\n{plan.element_line}"


def submit(plan: Plan, launcher: Launcher, count: int, keep: int | None) -> int:
    """With `keep`, it then stays and submits more until the run ends. Returns the exit status."""
    plan.prepare()
    progress = LaunchWatcher(plan)
    try:
        record = plan.submit(launcher, 1, count)
    except OSError:
        fresh.withdraw(plan.directory, plan.launch)
        if plan.has_new_run and not os.listdir(plan.directory.logs):
            shutil.rmtree(plan.directory.path, ignore_errors=True)  # or it would be the newest run
        raise
    _announce(plan, accepted(launcher, record), record.job)
    if not keep:
        if progress.end():  # the run ended before this submission was recorded
            submissions.cancel_pending(plan.directory)
        return 0
    try:
        return Keeper(plan, launcher, keep, progress, record).run()
    except KeyboardInterrupt:
        say(f"the elements go on. This ends them: swimpool stop {shlex.quote(plan.run)}")
        return 128 + signal.SIGINT


def announcement(plan: Plan, count: int, job: str) -> str:
    known_as = f" as job {job}" if re.fullmatch(r"\S{1,80}", job) else ""
    return f"submitted {counted(count, 'element')} to {plan.on}{known_as}"


def _announce(plan: Plan, count: int, job: str) -> None:
    run = shlex.quote(plan.run)
    watch = f"swimpool status {run}"
    if plan.by_mdns:
        watch += f"\nThe output will be in the last seed's log, in {plan.directory.logs}"
    else:
        watch += f"\n  swimpool output -f {run}"
    say(f"{announcement(plan, count, job)}. To watch the run:\n  {watch}")
