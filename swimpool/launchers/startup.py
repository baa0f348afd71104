"""What an element runs, and the bash script that leads up to it.

The steps are: define the exported functions, run the setup, start the wrapper, and start Python.
Each process replaces the one before, so that a signal for the job reaches the script. The exception
is a wrapper, for which bash stays. Nothing of the environment is ever put on a command line, where
other users could read it.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from shlex import join, quote

from swimpool.launchers.variables import PAST_A_WRAPPER
from swimpool.process import HELD_SIGNALS
from swimpool.settings import LAUNCH_VARIABLE

_ENTRY = "from swimpool.launchers.entry import main; main()"

_FAIL = """\
_swimpool_fail() {  # STATUS CAUSE
    printf 'swimpool: %s\\n' "$2" >&2
    trap - EXIT
    exit "$1"
}"""

# Like `set -e`, but not inside functions and sourced files: `module` and `conda activate` have
# steps that may fail.
_SETUP = """\
_swimpool_folder=$PWD
set --
trap '_swimpool_status=$?; [ -n "${{BASH_SOURCE[0]-}}" ] ||
    _swimpool_fail $_swimpool_status "$_swimpool_step failed with status $_swimpool_status"' ERR
trap '_swimpool_fail 1 "the shell ended during $_swimpool_step, before the script began"' EXIT
{steps}
trap - ERR EXIT
set +eu
unset IFS
builtin cd "$_swimpool_folder" || exit"""

# The variables wait in a private file, which entry.py reads and deletes. HTCondor tells the CPUs
# in a file of its own, which a container may not see.
_SAVE_VARIABLES = """\
[ ! -r "$_CONDOR_MACHINE_AD" ] ||
    export SWIMPOOL_MAX_WORKERS=${{SWIMPOOL_MAX_WORKERS:-$(sed -n 's/^Cpus = //p' "$_CONDOR_MACHINE_AD")}}
_swimpool_file=$(mktemp {logs}/.environment-XXXXXXXX) && {{
    printf '%s\\0' "$PWD" "$_swimpool_began"
    for _swimpool_name in $(compgen -e); do
        case $_swimpool_name in {patterns})
            printf '%s\\0' "$_swimpool_name=${{!_swimpool_name}}"
        esac
    done
}} >|"$_swimpool_file" || _swimpool_fail 1 "cannot write a file in "{logs}
unset {launch} SWIMPOOL_RUN  # neither the wrapper nor entry.py is an element"""  # noqa: E501

# Many wrappers would die of a signal and not pass it on, and the scheduler would then kill the
# element with no warning. So the wrapper starts with signals ignored, and this shell sends each to
# the first process below it that listens: the wrapper if it has a handler, or else the element.
_SUPERVISE = """\
_swimpool_send() {{  # SIGNAL PID
    local child ignored=$(sed -n 's/^SigIgn:[[:space:]]*/0x/p' /proc/$2/status)
    (( ${{ignored:-0}} >> ($(kill -l $1) - 1) & 1 )) || {{ kill -s $1 $2; return; }}
    for child in $(cat /proc/$2/task/*/children); do _swimpool_send $1 $child; done
}} 2>/dev/null
_swimpool_signalled() {{
    _swimpool_interrupted=1
    if [ $1 != USR1 ] && command rm "$_swimpool_file" 2>/dev/null; then  # it has not begun
        kill -s KILL $_swimpool_child
        _swimpool_fail $((128 + $(kill -l $1))) "SIG$1 came while the wrapper was starting"
    fi
    _swimpool_send $1 $_swimpool_child
}}
for _swimpool_name in {signals}; do trap "_swimpool_signalled $_swimpool_name" $_swimpool_name; done
(trap '' {signals}; exec "${{_swimpool_wrapper[@]}}" {command}) &
_swimpool_child=$! _swimpool_interrupted=1
while [ -n "$_swimpool_interrupted" ]; do
    _swimpool_interrupted=
    wait $_swimpool_child
    _swimpool_status=$?
done
command rm "$_swimpool_file" 2>/dev/null || exit $_swimpool_status
_swimpool_fail $((_swimpool_status ? _swimpool_status : 1)) {advice}"""


@dataclass(frozen=True)
class Startup:
    """How an element's Python is started."""

    python: str | None = None  # None for swimpool's own
    setup: tuple[str, ...] = ()  # shell commands
    wrapper: str = ""  # shell words, which are expanded on the element's host

    @property
    def interpreter(self) -> str:
        return self.python or sys.executable

    @property
    def steps(self) -> tuple[str, ...]:
        """What comes before Python, and may decide which programs and libraries calls find."""
        return tuple(filter(None, (*self.setup, self.wrapper)))

    @property
    def is_plain(self) -> bool:
        """Whether elements see the same Python and packages as this process."""
        return self == Startup()


@dataclass(frozen=True)
class Command:
    """What an element's Python runs."""

    target: str  # the path of a script, unless one of the flags is set
    arguments: tuple[str, ...] = ()
    is_module: bool = False
    is_program: bool = False  # the name of a console script, which each element looks up
    is_code: bool = False  # of swimpool's own, which no file in the user's folder may shadow

    @property
    def words(self) -> list[str]:
        """Those that follow `python`."""
        if self.is_code:
            return ["-P", "-c", self.target, *self.arguments]
        before = ["-m"] if self.is_module else ["--"] * self.target.startswith("-")
        return [*before, self.target, *self.arguments]


def needs_bash(startup: Startup) -> bool:
    return bool(startup.setup or startup.wrapper)


def bash(startup: Startup) -> list[str]:
    """Reads `bash_script` from stdin. With -p it skips $BASH_ENV, which only a setup may need."""
    return ["bash", "--norc", *["-p"] * (not startup.setup), "-s"]


def python_words(startup: Startup, command: Command) -> list[str]:
    """The command line of an element that has no wrapper."""
    if command.is_program:
        return [startup.interpreter, "-P", "-c", _ENTRY, "", "program", *command.words]
    return [startup.interpreter, *command.words]


def wrapper_array(wrapper: str) -> str:
    """An assignment, in which the shell accepts only words."""
    return f"_swimpool_wrapper=({wrapper}\n)"


def bash_script(startup: Startup, command: Command, functions: Mapping[str, str], logs: str) -> str:
    lines = [_FAIL]
    if startup.wrapper:
        lines.append("_swimpool_began=$(date +%s)")
    for name, body in functions.items():
        lines.append(f"builtin eval {quote(f'function {name} {body}')} && export -f {name}")
    if startup.setup:
        lines.append(_SETUP.format(steps="\n".join(map(_setup_step, startup.setup))))
    if startup.wrapper:
        lines += _wrapped(startup, command, logs)
    else:
        lines.append(f"exec {join(python_words(startup, command))}")
    # The braces make bash read all of it first, so that no step can take the rest for its input.
    return "{\n" + "\n".join(lines) + "\n} </dev/null\n"


def _setup_step(text: str) -> str:
    return f"_swimpool_step={quote(f'--setup {text[:200]!r}')}\neval {quote(text)} >&2"


def _wrapped(startup: Startup, command: Command, logs: str) -> list[str]:
    entry = join([startup.interpreter, "-P", "-c", _ENTRY])
    rest = join(["program" if command.is_program else "", *command.words])
    advice = (
        f"--wrapper {startup.wrapper[:200]!r} ended before the script began. It must run the "
        f"command that follows it, and see {logs} and a Python that has swimpool. That is now "
        f"{startup.interpreter}; --python names another."
    )
    return [
        f"eval {quote(wrapper_array(startup.wrapper))} || exit",
        _SAVE_VARIABLES.format(
            logs=quote(logs), patterns="|".join(PAST_A_WRAPPER), launch=LAUNCH_VARIABLE
        ),
        _SUPERVISE.format(
            signals=" ".join(each.name.removeprefix("SIG") for each in HELD_SIGNALS),
            command=f'{entry} "$_swimpool_file" {rest}',
            advice=quote(advice),
        ),
    ]
