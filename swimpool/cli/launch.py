"""`swimpool launch`."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from swimpool.launchers.backends.hosts import Host
    from swimpool.launchers.plan import Plan
    from swimpool.launchers.planning import Request
    from swimpool.launchers.protocol import Launcher

MAX_ELEMENTS = 1_000_000
COUNT = click.IntRange(1, MAX_ELEMENTS)
_TYPED = "swimpool.launch.typed"


class _LaunchCommand(click.Command):
    """Keeps the words as they were typed, for the command that resumes the run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = list(args)
        return super().parse_args(ctx, args)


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


@click.command(cls=_LaunchCommand, context_settings={"allow_interspersed_args": False})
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
    "--setup",
    metavar="COMMAND",
    multiple=True,
    help="Each element first runs this in bash, as in --setup 'module load gcc'. May be repeated.",
)
@click.option(
    "--wrapper",
    metavar="COMMAND",
    default="",
    help="Put before each element's Python, as in --wrapper 'apptainer exec image.sif'.",
)
@click.option("--python", metavar="PATH", help="The elements' Python.  [default: swimpool's own]")
@click.option(
    "--run",
    metavar="DIR",
    envvar="SWIMPOOL_RUN",
    help="The run directory, or mdns://NAME. Name an earlier run to reuse its results.  "
    "[default: a new one]",
)
@click.option(
    "--fresh", is_flag=True, help="Compute everything again, and reuse no earlier result."
)
@click.option("--dry-run", is_flag=True, help="Show what would be submitted, and change nothing.")
@click.option(
    "--sh",
    "is_list",
    is_flag=True,
    help="SCRIPT is a file of shell commands, and ARGUMENTS are options of `swimpool sh`.",
)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def launch(script: str, arguments: tuple[str, ...], **settings: Any) -> None:
    """Run SCRIPT as a job array, with this shell's folder, environment and Python.

    SCRIPT is a Python file or the name of a console script.

    It submits the array, prints the run directory and returns. With --keep, or on this machine, it
    stays and shows the script's output. Its status is then 0 if the run finished, 4 if it is
    incomplete, and otherwise that of the failure.
    """
    try:
        sys.exit(int(_launch((script, *arguments), **settings)))
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


def _launch(
    command: tuple[str, ...],
    *,
    on: str | None,
    count: int | None,
    keep: int | None,
    hosts: tuple[str, ...],
    hostfile: str | None,
    run: str | None,
    fresh: bool,
    dry_run: bool,
    is_list: bool,
    is_module: bool,
    setup: tuple[str, ...],
    wrapper: str,
    python: str | None,
    **resources: Any,
) -> int:
    from swimpool.launchers import registry
    from swimpool.launchers.checks import checked_command
    from swimpool.launchers.planning import Request, make_plan, noting_an_earlier_launch
    from swimpool.launchers.startup import Command, Startup
    from swimpool.store.submissions import JobArray

    if is_list and is_module:
        raise click.UsageError("Give either -m for a module, or --sh for a file of commands.")
    startup = Startup(os.path.expanduser(python) if python else None, setup, wrapper.strip())
    listed = _hosts(hosts, hostfile)
    on = on or ("ssh" if listed else registry.detect())
    if listed and on != "ssh":
        raise click.UsageError(f"--host and --hostfile are for --on ssh, not for {on}.")
    if on == "ssh" and not listed:
        raise click.UsageError("--on ssh needs hosts: --host node1,node2 or --hostfile FILE.")
    if not (count := count or len(listed)):
        raise click.UsageError("Say how many elements to start, before the script: -n 4 sweep.py")
    wanted = JobArray(name="", script="", log_prefix="", count=count, **resources)
    context = click.get_current_context()
    names_run = context.get_parameter_source("run") is click.core.ParameterSource.COMMANDLINE
    options = tuple(context.meta[_TYPED][: -len(command)])
    if is_list and "--fresh" in command[1:]:  # it means the same after the file
        fresh, command = True, (command[0], *_without_fresh(command[1:]))
    typed = (*_without_fresh(options), *command)
    request = Request(on, run, wanted, startup, typed, names_run, fresh)
    if is_list:
        plan = _plan_list(request, command[0], command[1:])
    else:
        script = checked_command(Command(command[0], command[1:], is_module), startup)
        plan = noting_an_earlier_launch(make_plan(request, script, command[0]))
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
        from swimpool.launchers.backends.direct import Ssh

        return _launch_on(plan, Ssh(listed, first), first, keep, dry_run)
    return _launch_on(plan, registry.load(on), first, keep, dry_run)


def _without_fresh(words: tuple[str, ...]) -> tuple[str, ...]:
    """A command that resumes a run must keep what the run has computed."""
    return tuple(word for word in words if word != "--fresh")


def _hosts(hosts: tuple[str, ...], hostfile: str | None) -> "list[Host]":
    if not hosts and not hostfile:
        return []
    from swimpool.launchers.backends.hosts import parse_hosts, read_hosts

    listed = [host for text in hosts for line in text.splitlines() for host in parse_hosts(line)]
    if hosts and not listed:
        raise click.UsageError("--host is empty.")
    return listed + (read_hosts(hostfile) if hostfile else [])


def _plan_list(request: "Request", path: str, words: tuple[str, ...]) -> "Plan | None":
    from swimpool.cli.sh import options_of, sh
    from swimpool.commands.launching import plan_list

    if not os.path.exists(path):
        raise click.UsageError(f"File {path!r} does not exist.")
    arguments = (f"./{path}" if path.startswith("-") else path, *words)
    try:
        flags = sh.make_context("swimpool sh", list(arguments)).params
    except click.UsageError as error:
        raise click.UsageError(
            f"{error.format_message()}\nOptions of `swimpool launch` come before --sh, and those "
            "of `swimpool sh` after the file."
        ) from None
    if flags["run"] is not None:
        raise click.UsageError("Put --run before --sh.")
    template, version = flags["template"], flags["version"]
    return plan_list(request, path, template, arguments, version, options_of(flags))


def _launch_here(plan: "Plan", at_once: int, dry_run: bool) -> int:
    from swimpool.launchers import local

    if at_once > local.MAX_LOCAL_PEERS:
        raise click.UsageError(
            f"At most {local.MAX_LOCAL_PEERS} peers can run on this machine at once. Lower -n, or "
            "name a scheduler with --on."
        )
    plan.mention_ignored(local.IGNORES)
    if dry_run:
        _show(local.describe(plan, at_once))
        return 0
    return local.run_locally(plan, at_once)


def _launch_on(
    plan: "Plan", launcher: "Launcher", count: int, keep: int | None, dry_run: bool
) -> int:
    from swimpool.launchers import submitting
    from swimpool.launchers.backends.builtin import BuiltIn
    from swimpool.launchers.checks import check_qsub

    check_qsub(plan.on)
    if isinstance(launcher, BuiltIn):
        if plan.array(1, count).at_once and not launcher.supervised:
            raise click.UsageError(f"{plan.on} has no queue, so use --keep in place of --at-once.")
        plan.mention_ignored(launcher.ignores)
    if dry_run:
        _show(submitting.describe(plan, launcher, count))
        return 0
    status = submitting.submit(plan, launcher, count, keep)
    if not keep:
        _show(plan.run)
    return status


def _show(text: str) -> None:
    click.echo(os.fsencode(text))  # a path or an argument need not be valid text
