"""Shell functions, --setup, --wrapper, --python, -m and console scripts."""

import contextlib
import json
import os
import shlex
import signal
import sys
import time
import venv
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from swimpool.cli import main
from swimpool.launchers.jobscript import KILL_AFTER_S
from tests.farm import wait_for
from tests.launchers.conftest import directory_at, output_of, wait_for_state
from tests.launchers.test_contract import ARGUMENTS, ODD_NAME
from tests.launchers.test_schedulers import add_parallel_environment
from tests.rigs.harness import in_rig

SECRET = "correct-horse-battery-staple"
MODULE = {"BASH_FUNC_module%%": f'() {{ : {SECRET}; [ "$2" = tool ] && export TOOL=new\n}}'}
# It cleans the environment, leaves the folder, and passes no signal on.
CLEANER = '#!/bin/sh\ncd /\nenv -i PYTHONDONTWRITEBYTECODE= "$@"\nexit $?\n'
FACTS = """
import json, os, sys, time
from swimpool.discovery.allowance import allowance
from swimpool.discovery.schedulers import detect
from swimpool.script.find_run import find_shared_run, time_left_s

element = detect(os.environ)
run, has = find_shared_run(None, element), allowance(element, os.environ)
facts = {
    "run": [run.name, run.launch, run.label],
    "job": element and [element.scheduler, element.launch, element.label, element.cpus],
    "has": [has.cpus, has.gpus, has.memory_bytes, os.environ.get("SWIMPOOL_MAX_WORKERS")],
    "folder": os.getcwd(),
}
"""
SWEEP = """
from .facts import facts, json, element, time_left_s

def square(x):
    note(x)
    hold("calls")
    return x * x

seen = [os.environ.get(name) for name in ("SWIMPOOL_SECRET", "PRIVATE")]
note(json.dumps([facts, time_left_s(element), seen, sys.argv[1:], sys.prefix]), "inside")
signal.signal(signal.SIGUSR1, lambda *_: note(os.getpid(), "signals"))
note(os.getpid(), "pids")
with swimpool.Pool() as pool:
    print(sum(pool.map(square, range(20))))
"""


def program(farm, name, text):
    path = farm.write(text, name, prelude="")
    path.chmod(0o755)
    return path


def here(farm, *words, **variables):
    command = farm.command("launch", "--on", "local", "-n", 1, *words, **variables)
    command.wait()
    return command


def other_python(farm):
    """A virtual environment that sees the same packages."""
    venv.create(farm.folder / "other", symlinks=True)
    (packages,) = farm.folder.glob("other/lib/*/site-packages")
    paths = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "same.pth").write_text(f"import site; list(map(site.addsitedir, {paths}))")
    return farm.folder / "other/bin/python"


def supervisor_of(element, farm):
    """The shell above its wrapper: the only process that some schedulers signal."""
    shell = element.parent().parent()
    assert (shell.cmdline()[:2], shell.cwd()) == (["bash", "--norc"], str(farm.folder))
    return shell


def command_lines():
    return " ".join(" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))


@pytest.mark.parametrize(
    "on",
    [
        *("local", "lsf"),
        *(pytest.param(on, marks=in_rig(on)) for on in ("slurm", "gridengine", "htcondor")),
        pytest.param("ssh", marks=in_rig("sshd")),
    ],
)
def test_a_wrapper_that_cleans_the_environment_gives_one_run_of_whole_elements(on, cluster, farm):
    if on == "gridengine":
        add_parallel_environment(farm)
    farm.write(FACTS, "pkg/facts.py", prelude="")
    farm.write(SWEEP, "pkg/sweep.py")
    report = "from pkg.facts import *; import probe; probe.note(json.dumps(facts), 'outside')"
    python = other_python(farm)
    command = cluster.install(on).start(
        *("--on", on, "-n", 2, "--cpus", 2, "--time", "90m", "--run", farm.run),
        *["--host", "node1,node2"] * (on == "ssh"),
        *("--setup", "module load tool", "--setup", "export CUDA_VISIBLE_DEVICES=3,$TOOL"),
        *("--setup", shlex.join([sys.executable, "-c", report]), "--python", python),
        *("--wrapper", shlex.quote(str(program(farm, ODD_NAME, CLEANER)))),
        *("-m", "pkg.sweep", *ARGUMENTS),
        **{"SWIMPOOL_SECRET": SECRET, "PRIVATE": SECRET, **MODULE},
    )
    wait_for(lambda: len({note.element for note in farm.notes()}) == 2, "both at work")
    assert SECRET not in command_lines()
    assert not list(farm.run.glob("logs/.*")), "the variables do not stay on disk"

    outside = {f["run"][2]: f for f in (json.loads(n.what) for n in farm.notes("outside"))}
    assert sorted(outside) == ["1", "2"]
    for note in farm.notes("inside"):
        facts, left_s, seen, arguments, prefix = json.loads(note.what)
        expected = outside[facts["run"][2]]
        expected["has"][3] = "2" if on == "htcondor" else expected["has"][3]
        assert (facts, facts["has"][1]) == (expected, ["3", "new"])
        assert 5200 < left_s <= 5400
        assert (seen, arguments, prefix) == ([SECRET, None], ARGUMENTS, str(python.parents[1]))

    leaver = psutil.Process(int(farm.notes("pids")[0].what))
    top = supervisor_of(leaver, farm)
    top.send_signal(signal.SIGUSR1)
    assert farm.wait_for_notes(1, "signals")[0].what == str(leaver.pid)
    top.terminate()
    wait_for(lambda: not leaver.is_running(), "the signal to end the element")
    farm.open("calls")
    assert (output_of(directory_at(farm.run)), command.wait()) == ("2470\n", 0)


@pytest.mark.parametrize("on", ["scyld", pytest.param("slurm", marks=in_rig("slurm"))])
def test_commands_have_the_exported_functions(on, cluster, farm):
    farm.write('module load tool; echo "tool=${TOOL:-old} $(ml-a.b x)"', "list", prelude="")
    others = {"BASH_FUNC_ml-a.b()": '() { echo "it\'s"\n}', "BASH_FUNC_broken%%": "() { ("}
    directory = cluster.install(on).launch("--on", on, "-n", 1, "--sh", "list", **others, **MODULE)
    assert output_of(directory) == "tool=new it's\n"


def test_a_list_of_commands_runs_under_a_wrapper(farm):
    farm.write('echo "${PRIVATE:-clean} $TOOL"', "list", prelude="")
    options = ("--setup", "module load tool", "--wrapper", 'env -i "TOOL=$TOOL"')
    command = here(farm, *options, "--sh", "list", PRIVATE="x", **MODULE)
    assert (command.wait(), command.out) == (0, "clean new\n")


@pytest.mark.parametrize(
    ("option", "text", "status", "message"),
    [
        ("--setup", "module load nothing; echo on", 1, "echo on' failed with status 1"),
        ("--setup", "no-such-tool && echo on", 127, "failed with status 127"),
        ("--setup", "exit 0", 1, "the shell ended during --setup 'exit 0'"),
        ("--wrapper", "true", 1, "--wrapper 'true' ended before the script began"),
        ("--wrapper", "no-such-tool exec", 127, "ended before the script began"),
    ],
)
def test_an_element_that_cannot_start_says_why_and_fails(option, text, status, message, farm):
    command = here(farm, "--run", farm.run, option, text, farm.write('note("")'), **MODULE)
    assert (command.wait(), farm.notes()) == (status, [])
    (log,) = (farm.run / "logs").iterdir()
    assert message in log.read_text().splitlines()[-1]
    assert message in command.err


def test_a_setup_cannot_derail_the_steps_after_it(farm):
    farm.write('false\nexport SOURCED="with $# arguments"', "activate", prelude="")
    farm.write('note([os.environ["SWIMPOOL_X"], os.getcwd()])')
    setup = "source ./activate; export SWIMPOOL_X=$SOURCED; cat; cd /; IFS=x; set -euC # end"
    here(farm, "--setup", setup, "--wrapper", "env -i", "sweep.py")
    assert [note.what for note in farm.notes()] == [str(["with 0 arguments", str(farm.folder)])]


@pytest.mark.slow
def test_a_launch_that_would_reuse_the_results_of_another_setup_says_so(farm):
    farm.write("print(swimpool.Pool().submit(abs, -1).result())")
    warned = [
        "--setup or --wrapper is not as" in here(farm, "--run", farm.run, *words, "sweep.py").err
        for words in (
            ("--setup", "false"),
            ("--setup", "TOOL=1"),
            ("--setup", "TOOL=1"),
            ("--setup", "TOOL=2"),
            ("--setup", "TOOL=3", "--fresh"),
        )
    ]
    assert warned == [False, False, False, True, False]


def test_the_time_that_the_setup_took_is_not_left(farm):
    farm.write(FACTS + "import probe; probe.note(time_left_s(element))", prelude="")
    began = time.time()
    # The job's shell reads the clock with `date`, which here says that it began 10 minutes ago.
    program(farm, "bin/date", f"#!/bin/sh\necho {int(began) - 600}")
    path = f"{farm.folder}/bin:{os.environ['PATH']}"
    here(farm, "--time", "1h", "--wrapper", "env -i", "sweep.py", PATH=path)
    assert 2997 - (time.time() - began) < float(farm.notes()[0].what) < 3002


def test_the_time_limit_ends_a_wrapped_element_where_no_scheduler_does(cluster, farm):
    farm.write("import time; time.sleep(1000)", prelude="")
    wrapper = program(farm, "clean", CLEANER)
    options = ("--on", "scyld", "-n", 1, "--time", "2s", "--wrapper", wrapper)
    directory = cluster.install("scyld").launch(*options, "sweep.py")
    began = time.monotonic()
    wait_for_state(directory, (0, 0))
    assert time.monotonic() - began < KILL_AFTER_S, "SIGTERM was enough"


def test_ctrl_c_ends_a_wrapper_that_is_still_starting(farm):
    program(farm, "slow", "#!/bin/sh\ntouch pulling\nexec sleep 1000")
    command = farm.command(
        "launch", "--on", "local", "-n", 1, "--wrapper", "./slow", farm.write("")
    )
    wait_for((farm.folder / "pulling").exists)
    command.signal(signal.SIGINT)
    assert command.wait() == 130
    wait_for(lambda: not command.processes(), "every process to end")


def test_an_element_in_a_session_of_its_own_ends_with_its_wrapper(farm):
    farm.write('note("")\nhold("never")')
    words = ("--on", "local", "-n", 1, "--wrapper", "setsid --fork --wait", "sweep.py")
    farm.command("launch", *words)
    element = psutil.Process(farm.wait_for_notes(1)[0].element)
    try:
        os.killpg(supervisor_of(element, farm).pid, signal.SIGKILL)
        wait_for(lambda: not element.is_running() or element.status() == "zombie", "its end")
    finally:
        with contextlib.suppress(psutil.Error):
            element.kill()


def test_a_console_script_is_found_here_or_beside_the_elements_python(farm):
    text = "import sys, pathlib\npathlib.Path('ran').write_text(str(sys.argv))"
    python = other_python(farm)
    script = program(farm, "other/bin/my-sweep", text)
    ran = farm.folder / "ran"
    for options, variables in (
        ((), {"PATH": f"{script.parent}:{os.environ['PATH']}"}),
        (("--python", python), {}),
    ):
        here(farm, *options, "my-sweep", "-n", "a b", **variables)
        assert ran.read_text() == str([str(script), "-n", "a b"])
        ran.unlink()
    missing = here(farm, "--python", python, "my-swep")
    assert (missing.wait(), "my-swep is neither a file, nor a console" in missing.err) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m pkg.missing", "there is no module pkg.missing"),
        ("-m pkg", "there is no module pkg.__main__"),
        ("-m pkg.broken", "broken.py is not a Python script that can run"),
        ("-m sweep.py", "-m takes the name of a module"),
        ("-m pkg/broken", "-m takes the name of a module"),
        ("-m --sh sweep.py", "either -m"),
        ("no-such-program", "a console script, or a module after -m"),
        ("--setup true missing.py", "'missing.py' does not exist"),
        ("--setup 'if x' sweep.py", "is not a shell command"),
        ("--wrapper 'module load x; env' sweep.py", "must be one command"),
        ("--wrapper '\"a' sweep.py", "must be one command"),
        ("--python /no/python sweep.py", "is not a program on this host"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(line, message, farm, monkeypatch):
    monkeypatch.chdir(farm.folder)
    farm.write("")
    farm.write("def", "pkg/broken.py")
    farm.write("open('imported', 'w')", "pkg/__init__.py")
    result = CliRunner().invoke(main, ["launch", "--on", "local", "-n", "1", *shlex.split(line)])
    assert isinstance(result.exception, SystemExit)
    assert message in result.output
    assert not Path(".swimpool").exists()
    assert not Path("imported").exists()


def test_a_dry_run_shows_the_steps_and_runs_none(farm, monkeypatch):
    monkeypatch.chdir(farm.folder)
    line = (
        "--run /r --setup 'touch ran' --wrapper 'box $(touch ran)' --python py --dry-run -m a.b c"
    )
    result = CliRunner().invoke(main, ["launch", "--on", "local", "-n", "1", *shlex.split(line)])
    assert result.output.endswith("\ntouch ran\nSWIMPOOL_RUN=/r box $(touch ran) py -m a.b c\n")
    assert not Path("ran").exists()
