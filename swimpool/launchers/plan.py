"""One `swimpool launch`: what the user asked for, and the submissions that come of it."""

import contextlib
import dataclasses
import os
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass

from swimpool import notices
from swimpool.discovery.allowance import MEMORY_VARIABLE
from swimpool.discovery.gpus import GPUS_VARIABLE
from swimpool.launchers import jobscript
from swimpool.launchers.backends.builtin import BuiltIn
from swimpool.launchers.backends.programs import explain
from swimpool.launchers.protocol import Launcher
from swimpool.launchers.startup import Command, Startup
from swimpool.launchers.variables import inherited
from swimpool.process import say
from swimpool.settings import LAUNCH_FOLDER_VARIABLE, LAUNCH_VARIABLE, TIME_LIMIT_VARIABLE
from swimpool.store import fresh, resuming, submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.submissions import JobArray
from swimpool.store.terms import Terms


@dataclass(frozen=True)
class Plan:
    launch: str
    on: str
    run: str  # the value of SWIMPOOL_RUN
    directory: RunDirectory  # for a run by mDNS, a folder that holds only logs and records
    startup: Startup
    command: Command
    again: tuple[str, ...]  # the command line that resumes the run
    wanted: JobArray  # with no names yet
    work: str = ""  # see `Submission.work`
    is_fresh: bool = False
    kind: str = ""  # see `Submission.kind`
    more_variables: Callable[[], dict[str, str]] = dict  # as of each submission
    joins: bool = False  # see `Submission.joins`

    @property
    def by_mdns(self) -> bool:
        return self.run != self.directory.path

    @property
    def has_new_run(self) -> bool:
        """Whether its folder has a default path, which nobody knows yet."""
        return self.launch in self.directory.path

    @property
    def element_line(self) -> str:
        """What each element runs, as one would type it."""
        startup, run = self.startup, f"SWIMPOOL_RUN={shlex.quote(self.run)}"
        python = shlex.join([startup.interpreter, *self.command.words])
        return "\n".join([*startup.setup, " ".join(filter(None, [run, startup.wrapper, python]))])

    @property
    def resume_line(self) -> str:
        return resuming.join(self.again)

    def prepare(self) -> None:
        """Makes the run directory ready for this launch's elements."""
        self.directory.prepare()
        resuming.note(self.directory, self.launch, os.getcwd(), self.again)
        path, command = self.directory.path, self.command
        if self.has_new_run and (
            hint := resuming.unfinished_hint(path, command.target, command.arguments)
        ):
            notices.say(hint)
        if self.is_fresh and not self.by_mdns:
            fresh.request(self.directory, self.launch)
        elif self._has_new_steps():
            notices.say(
                "--setup or --wrapper is not as in this run's last launch, whose results are "
                "reused all the same. If the change bears on them, stop the run and launch it "
                "with --fresh."
            )

    def _has_new_steps(self) -> bool:
        """Whether --setup or --wrapper differs from that of the last launch that had a seed."""
        claim = None if self.by_mdns else Terms(self.directory).latest()
        return claim is not None and any(
            record.launch == claim.launch.id and record.steps != self.startup.steps
            for record in submissions.of_scripts(self.directory)
        )

    def mention_ignored(self, ignored: tuple[str, ...]) -> None:
        """Tells the user which of the options that they gave mean nothing to this launcher."""
        wanted = self.wanted
        given = {
            "gpus": wanted.gpus,
            "memory": wanted.memory_mib,
            "queue": wanted.queue,
            "option": wanted.options,
        }
        if names := [f"--{name}" for name in ignored if given[name]]:
            say(f"--on {self.on} ignores {', '.join(names)}")

    def array(self, number: int, count: int) -> JobArray:
        """The launch's `number`th submission."""
        stem = ".".join(filter(None, (self.launch, self._tag(number))))
        at_once = self.wanted.at_once
        return dataclasses.replace(
            self.wanted,
            name=f"swimpool-{stem}",
            script=submissions.path_of(self.directory, f"swimpool-{stem}.sh"),
            log_prefix=os.path.join(self.directory.logs, f"{stem}-"),
            count=count,
            at_once=at_once if at_once and at_once < count else None,
        )

    def _tag(self, number: int) -> str:
        """Tells the names and the labels of one submission from those of another."""
        return f"join{number}" if self.kind else str(number) * (number > 1)

    def variables(self, scheduler_counts_cpus: bool) -> dict[str, str]:
        """The environment of an element."""
        found = inherited(os.environ)
        if self.by_mdns and self.on == "ec2":  # the account's other users can read user data
            found = {name: value for name, value in found.items() if name.startswith("SWIMPOOL_")}
        found |= {"SWIMPOOL_RUN": self.run, LAUNCH_VARIABLE: self.launch, **self.more_variables()}
        if self.by_mdns:
            found[LAUNCH_FOLDER_VARIABLE] = self.directory.path
        if self.wanted.time_s:
            found[TIME_LIMIT_VARIABLE] = str(self.wanted.time_s)
        if self.wanted.memory_mib and self.on != "ec2":  # there the instance type decides
            found[MEMORY_VARIABLE] = str(self.wanted.memory_mib)
        if self.wanted.gpus:
            found[GPUS_VARIABLE] = str(self.wanted.gpus)
        if self.wanted.cpus and not scheduler_counts_cpus:
            found["SWIMPOOL_MAX_WORKERS"] = str(self.wanted.cpus)
        return found

    def submit(self, launcher: Launcher, number: int, count: int) -> submissions.Submission:
        array = self.array(number, count)
        # Both are false for another package's launcher: we set its CPUs, but add no timeout.
        supervised = isinstance(launcher, BuiltIn) and launcher.supervised
        unsupervised = isinstance(launcher, BuiltIn) and not launcher.supervised
        ended_mark = submissions.mark_of(self.directory, array, "ended")
        text = jobscript.render(
            self.startup,
            self.command,
            self.variables(supervised),
            array.log_prefix,
            label_prefix=f"{tag}." if (tag := self._tag(number)) else "",
            enforced_s=array.time_s if unsupervised else None,
            ended_mark=ended_mark if self.by_mdns else None,
            noted_in=None if self.by_mdns else (self.directory, self.launch),
        )
        for folder in (self.directory.logs, submissions.path_of(self.directory)):
            self.directory.files.make_folder(folder)
        jobscript.save(array.script, text)
        try:
            job = str(launcher.submit(array))
        except Exception as error:
            # If it was queued after all, its elements now end at once.
            with contextlib.suppress(OSError):
                os.unlink(array.script)
            raise OSError(explain(error)) from None
        return self.record(array, job)

    def record(self, array: JobArray, job: str) -> submissions.Submission:
        what = self.again, array, self.work, self.startup.steps, self.kind, self.joins
        record = submissions.Submission(self.launch, self.on, job, time.time(), os.getcwd(), *what)
        submissions.write(self.directory, record)
        return record
