"""`swimpool launch`."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from swimpool.process import say

if TYPE_CHECKING:
    from swimpool.launchers.hosts import Host
    from swimpool.launchers.plan import Plan
    from swimpool.launchers.protocol import JobArray, Launcher

MAX_ELEMENTS = 1_000_000
INTERRUPTED_STATUS = 130
COUNT = click.IntRange(1, MAX_ELEMENTS)
_TYPED = "swimpool.launch.typed"


class _Launch(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = list(args)
        return super().parse_args(ctx, args)


class _Script(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if re.fullmatch(r"python[\d.]*", os.path.basename(value)):
            self.fail(f"Leave out {value!r}: elements use swimpool's own Python.", param, ctx)
        return super().convert(value, param, ctx)


def _in_units(reader: str) -> Callable[[click.Context, click.Parameter, str | None], int | None]:
    def read(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
        if text is None:
            return None
        from swimpool import units

        try:
            return int(getattr(units, reader)(text))
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return read


@click.command(cls=_Launch, context_settings={"allow_interspersed_args": False})
@click.option(
    "--on",
    metavar="SCHEDULER",
    help="local, slurm, gridengine, lsf, pbs, torque, htcondor, drmaa, ssh, scyld, hpcpack, ec2, "
    "or one that another package adds.  [default: the one that is found, or else local]",
)
@click.option("-n", "count", type=COUNT, metavar="N", help="How many elements, in all.")
@click.option("--at-once", type=COUNT, metavar="K", help="The most that run at one time.")
@click.option(
    "--keep",
    type=COUNT,
    metavar="K",
    help="Stay, and submit more while work is waiting and fewer than K are alive or queued.",
)
@click.option("--cpus", type=click.IntRange(1, 4096), metavar="C", help="CPUs for each element.")
@click.option("--gpus", type=click.IntRange(0, 4096), metavar="G", help="GPUs for each element.")
@click.option(
    "--memory",
    "memory_mib",
    metavar="SIZE",
    callback=_in_units("size_mib"),
    help="Memory for each element, such as 4G or 4096MB.",
)
@click.option(
    "--time",
    "time_s",
    metavar="TIME",
    callback=_in_units("duration_s"),
    help="The time limit of each element, such as 90m or 1:30:00.",
)
@click.option("--queue", metavar="Q", help="The queue or partition.")
@click.option(
    "--option",
    "options",
    metavar="NATIVE",
    multiple=True,
    help="Passed to the scheduler, as in --option '--account physics'. May be repeated.",
)
@click.option(
    "--host",
    "hosts",
    metavar="HOST",
    multiple=True,
    help="For ssh: '[user@]host[:port] [bind address]'. Repeat it, or use commas.",
)
@click.option("--hostfile", metavar="FILE", help="For ssh: a file with one host on each line.")
@click.option(
    "--run",
    metavar="DIR",
    envvar="SWIMPOOL_RUN",
    help="The run directory, or mdns://NAME. Name an earlier run to reuse its results.  "
    "[default: a new one]",
)
@click.option("--dry-run", is_flag=True, help="Show what would be submitted, and change nothing.")
@click.option(
    "--sh",
    "is_list",
    is_flag=True,
    help="SCRIPT is a file of shell commands, and ARGUMENTS are options of `swimpool sh`.",
)
@click.argument("script", type=_Script(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def launch(script: str, arguments: tuple[str, ...], **settings: Any) -> None:
    """Run SCRIPT as a job array, with this shell's folder, environment and Python.

    It submits the array, prints the run directory and returns. With --keep, or on this machine, it
    stays and shows the script's output. Its status is then 0 if the run finished, 4 if it is
    incomplete, and otherwise that of the failure.
    """
    try:
        sys.exit(launch_script((script, *arguments), **settings))
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


def launch_script(
    command: tuple[str, ...],
    *,
    on: str | None,
    count: int | None,
    keep: int | None,
    hosts: tuple[str, ...],
    hostfile: str | None,
    run: str | None,
    dry_run: bool,
    is_list: bool,
    **resources: Any,
) -> int:
    from swimpool.launchers import registry
    from swimpool.launchers.protocol import JobArray

    listed = _hosts(hosts, hostfile)
    on = on or ("ssh" if listed else registry.detect())
    if listed and on != "ssh":
        raise click.UsageError(f"--host and --hostfile are for --on ssh, not for {on}.")
    if on == "ssh" and not listed:
        raise click.UsageError("--on ssh needs hosts: --host node1,node2 or --hostfile FILE.")
    if not (count := count or len(listed)):
        raise click.UsageError("Say how many elements to start, before the script: -n 4 sweep.py")
    wanted = JobArray(name="", script="", log_prefix="", count=count, **resources)
    plan = (_plan_of_list if is_list else _plan_of_script)(on, run, command, wanted)
    if plan is None:
        return 0
    first = min(count, keep or count)
    if on == "local":
        return _launch_here(plan, min(first, wanted.at_once or count), dry_run)
    if keep and plan.by_mdns:
        raise click.UsageError("--keep follows a run by its directory, so it cannot use mdns://.")
    if keep and wanted.at_once and wanted.at_once < first:
        raise click.UsageError("--keep already limits how many run at once. Leave out --at-once.")
    if listed:
        from swimpool.launchers.direct import Ssh

        return _submit(plan, Ssh(listed, first), first, keep, dry_run)
    return _submit(plan, registry.load(on), first, keep, dry_run)


def _hosts(hosts: tuple[str, ...], hostfile: str | None) -> "list[Host]":
    if not hosts and not hostfile:
        return []
    from swimpool.launchers.hosts import parse_hosts, read_hosts

    listed = [host for text in hosts for line in text.splitlines() for host in parse_hosts(line)]
    if hosts and not listed:
        raise click.UsageError("--host is empty.")
    return listed + (read_hosts(hostfile) if hostfile else [])


def _plan_of_script(
    on: str, run: str | None, command: tuple[str, ...], wanted: "JobArray"
) -> "Plan":
    from swimpool.launchers.checks import check_script

    check_script(command[0])
    return _plan(on, run, command, wanted, command[0])


def _plan_of_list(
    on: str, run: str | None, words: tuple[str, ...], wanted: "JobArray"
) -> "Plan | None":
    """By default the run is the one that `swimpool sh` keeps for this file."""
    from swimpool.cli.sh import options_of, sh
    from swimpool.commands import launching, places

    command = launching.element_command(words[0], words[1:])
    try:
        flags = sh.make_context("swimpool sh", list(command[2:])).params
    except click.UsageError as error:
        raise click.UsageError(
            f"{error.format_message()}\nOptions of `swimpool launch` come before --sh, and those "
            "of `swimpool sh` after the file."
        ) from None
    if flags["run"] is not None:
        raise click.UsageError("Put --run before --sh.")
    if not (lines := launching.read_list(words[0])):
        say(f"there are no commands in {words[0]}")
        return None
    launching.check_fit(options_of(flags), wanted)
    plan = _plan(on, run, command, wanted, words[0], places.run_of_file(words[0]))
    launching.check_turn(plan.directory, lines, flags["version"])
    return plan


def _plan(
    on: str,
    run: str | None,
    command: tuple[str, ...],
    wanted: "JobArray",
    title: str,
    default: str = "",
) -> "Plan":
    from swimpool.discovery.directory import RunDirectory
    from swimpool.discovery.files import Files
    from swimpool.discovery.meeting import MDNS_SCHEME, network_name
    from swimpool.launchers.checks import check_variables
    from swimpool.launchers.plan import Plan
    from swimpool.script.runs import UNNAMED_RUN
    from swimpool.script.settings import run_directory, run_name

    launch_id = os.urandom(4).hex()
    path = run_name(".", title, launch_id, list(command))
    if not run and os.environ.get("SWIMPOOL_JOIN", "").strip():
        run = UNNAMED_RUN
    if run and (name := network_name(run)):
        run = MDNS_SCHEME + name
    else:
        run = path = run_directory(run or default or path)
    check_variables(on, run)
    if on != "local" and re.search(r"[\r\n]", path):
        raise ValueError(f"schedulers cannot use {path!r}, with its line break. Set --run.")
    context = click.get_current_context()
    named = context.get_parameter_source("run") is click.core.ParameterSource.COMMANDLINE
    again = ("swimpool", "launch", *(() if named else ("--run", run)), *context.meta[_TYPED])
    return Plan(launch_id, on, run, RunDirectory(path, Files(say)), command, again, wanted)


def _mention_ignored(plan: "Plan", ignored: tuple[str, ...]) -> None:
    wanted = plan.wanted
    asked = {"gpus": wanted.gpus, "memory": wanted.memory_mib, "queue": wanted.queue}
    names = [f"--{name}" for name in ignored if {**asked, "option": wanted.options}[name]]
    if names:
        say(f"--on {plan.on} ignores {', '.join(names)}")


def _launch_here(plan: "Plan", at_once: int, dry_run: bool) -> int:
    from swimpool.launchers.jobscript import python
    from swimpool.launchers.local import MAX_LOCAL_PEERS, run_locally

    if at_once > MAX_LOCAL_PEERS:
        raise click.UsageError(
            f"At most {MAX_LOCAL_PEERS} peers can run on this machine at once. Lower -n, or name "
            "a scheduler with --on."
        )
    _mention_ignored(plan, ("gpus", "queue", "option"))
    if dry_run:
        click.echo(f"# {plan.wanted.count} elements on this machine, {at_once} at once")
        _show(f"SWIMPOOL_RUN={shlex.quote(plan.run)} {shlex.join(python(plan.command))}")
        return 0
    plan.directory.prepare()
    return run_locally(plan, at_once)


def _submit(plan: "Plan", launcher: "Launcher", count: int, keep: int | None, dry_run: bool) -> int:
    from swimpool.launchers import records
    from swimpool.launchers.builtin import BuiltIn
    from swimpool.launchers.jobscript import python
    from swimpool.launchers.progress import Progress

    array = plan.array(1, count)
    _check_qsub(plan.on)
    if isinstance(launcher, BuiltIn):
        if array.at_once and not launcher.supervised:
            raise click.UsageError(f"{plan.on} has no queue, so use --keep in place of --at-once.")
        _mention_ignored(plan, launcher.ignores)
    if dry_run:
        _show(
            launcher.describe(array) if isinstance(launcher, BuiltIn) else f"# {plan.on}: {array}"
        )
        click.echo("# Each element runs, in this folder and with this environment:")
        _show(f"SWIMPOOL_RUN={shlex.quote(plan.run)} {shlex.join(python(plan.command))}")
        return 0
    is_ours_alone = plan.launch in plan.directory.path  # a default path, which nobody knows yet
    plan.directory.prepare()
    progress = Progress(plan.directory)
    try:
        record = plan.submit(launcher, 1, count)
    except OSError:
        if is_ours_alone and not os.listdir(plan.directory.logs):
            shutil.rmtree(plan.directory.path, ignore_errors=True)  # or it would be the newest run
        raise
    _announce(plan, count, record.job)
    if not keep:
        if progress.end():  # the seed was so quick that it found no record
            records.cancel_pending(plan.directory)
        _show(plan.run)
        return 0
    from swimpool.launchers.keeper import Keeper

    try:
        return Keeper(plan, launcher, keep, progress, record).run()
    except KeyboardInterrupt:
        say(f"the elements go on. This ends them: swimpool stop {shlex.quote(plan.run)}")
        return INTERRUPTED_STATUS


def _check_qsub(on: str) -> None:
    """Each of the three would misread the others' options."""
    from swimpool.launchers.registry import qsub_kind

    if on in ("gridengine", "pbs", "torque") and (kind := qsub_kind()) not in (on, None):
        raise ValueError(f"the qsub on the PATH belongs to {kind}, not to {on}. Use --on {kind}.")


def _announce(plan: "Plan", count: int, job: str) -> None:
    run = shlex.quote(plan.run)
    known_as = f" as job {job}" if re.fullmatch(r"\S{1,80}", job) else ""
    watch = f"swimpool status {run}"
    if plan.by_mdns:
        watch += f"\nThe output will be in the last seed's log, in {plan.directory.logs}"
    else:
        watch += f"\n  swimpool output -f {run}"
    elements = "1 element" if count == 1 else f"{count} elements"
    say(f"submitted {elements} to {plan.on}{known_as}. To watch the run:\n  {watch}")


def _show(text: str) -> None:
    click.echo(os.fsencode(text))  # a path or an argument need not be valid text
