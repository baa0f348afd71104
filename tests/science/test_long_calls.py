"""Calls that outlive their elements, on real peers."""

import json
import random
import signal
from pathlib import Path

import pytest

from swimpool.ipc.inquiry import inquire
from tests.farm import wait_for
from tests.runs.test_no_directory import SECRET, Listed

# A step ends when the test allows it, and takes so long that a save is due after it.
WALK = """
import random

def walk(seed):
    random.seed(seed)
    x, step = swimpool.restore() or (0.0, 0)
    while step < STEPS:
        note(step)
        time.sleep(STEP_S)
        hold(f"step{step}")
        x, step = x + random.random(), step + 1
        swimpool.checkpoint((x, step))
    return x

with swimpool.Pool() as pool:
    print(list(pool.options(duration="10h").map(walk, map(int, sys.argv[1:] or [1]))))
"""


def write_walk(farm, steps, step_s=1.0):
    farm.write(f"STEPS, STEP_S = {steps}, {step_s}" + WALK)


def walked(steps, seeds=(1,)):
    return f"{[sum_of_draws(random.Random(seed), steps) for seed in seeds]}\n"


def sum_of_draws(rng, steps):
    x = 0.0
    for _ in range(steps):
        x += rng.random()
    return x


def open_steps(farm, steps):
    for step in steps:
        farm.open(f"step{step}")


def in_step(farm, step, times=1):
    """Returns the element that has begun it."""
    wait_for(lambda: farm.runs()[str(step)] >= times, f"step {step}")
    pid = [note.element for note in farm.notes() if note.what == str(step)][-1]
    return next(element for element in farm.elements if element.pid == pid)


def kept(farm, pattern="*"):
    return sorted(farm.run.glob(f"_swimpool/calls/*/*/{pattern}"))


def saved_steps(farm):
    return max(
        (s.steps for job in farm.ledger().jobs.values() for s in job.saves.values()), default=0
    )


def kill_after_steps(farm, steps):
    open_steps(farm, range(steps))
    holder = in_step(farm, steps)
    wait_for(lambda: saved_steps(farm) == steps, "a save")
    holder.kill()


def test_a_call_that_needs_ten_lives_gives_the_serial_answer_under_sigkill(farm):
    write_walk(farm, 10)
    farm.start_many(2, _SWIMPOOL_TIME_LIMIT=3600)
    for steps in range(1, 10):
        in_step(farm, steps - 1, times=1 + (steps > 1))
        farm.start(_SWIMPOOL_TIME_LIMIT=3600)
        kill_after_steps(farm, steps)
        assert len(kept(farm, "state-*")) <= 2
    open_steps(farm, [9])
    assert farm.finish() == walked(10)
    assert farm.runs() == {"0": 1} | {str(step): 2 for step in range(1, 10)}
    assert not list(farm.run.glob("_swimpool/calls/*"))
    report = farm.command("report", "--json", farm.run)
    assert report.wait() == 0
    found = json.loads(report.out)
    assert (found["resumed"], found["done"]) == (9, 1)
    assert found["saves"] >= 9
    assert found["computing_s"] >= 10 > found["saving_s"] > 0
    assert sum(each["seconds"] for each in found["repeated"]) < found["computing_s"]


@pytest.mark.parametrize(
    "sequence", [["TERM"], ["CONT", "TERM"], ["INT", "TERM"], ["USR2"], ["XCPU"], ["ALRM"], ["HUP"]]
)
def test_after_a_warning_the_call_ends_its_step_and_no_step_is_repeated(farm, sequence):
    write_walk(farm, 3, step_s=0)
    warned = farm.start()
    in_step(farm, 0)
    for name in sequence:
        warned.signal(signal.Signals[f"SIG{name}"])
    warned.says("for 1 call to save")
    heir = farm.start().joined()
    assert (heir.term, warned.alive) == (2, True)
    open_steps(farm, range(3))
    assert farm.finish([heir]) == walked(3)
    assert farm.runs() == {"0": 1, "1": 1, "2": 1}
    wait_for(lambda: not warned.processes(), "the element to leave")


def test_peers_that_are_all_warned_at_once_are_not_reported_as_lost(farm):
    write_walk(farm, 2, step_s=0)
    peers = [farm.start(1, 2).joined() for _ in range(2)]
    in_step(farm, 0, times=2)
    for peer in peers:
        peer.signal(signal.SIGTERM)
        peer.says("call to save")
    open_steps(farm, range(2))
    wait_for(lambda: not any(peer.processes() for peer in peers), "the elements to leave")
    assert farm.finish([farm.start(1, 2)]) == walked(2, (1, 2))
    assert farm.runs() == {"0": 2, "1": 2}
    report = farm.command("report", "--json", farm.run)
    assert (report.wait(), json.loads(report.out)["peers_lost"]) == (0, 0)


def test_other_calls_move_at_once_and_a_slow_one_is_ended_with_the_grace(farm):
    farm.write("""
    def f(name):
        if name == "slow":
            swimpool.restore()
        note(name)
        hold("go")
        return name

    with swimpool.Pool(2, grace=4) as pool:
        print(*pool.map(f, ["slow", "plain"]))
    """)
    warned = farm.start()
    farm.wait_for_notes(2)
    other = farm.start().joined()
    warned.signal(signal.SIGTERM)
    assert farm.wait_for_notes(3)[2].what == "plain"
    assert farm.runs()["slow"] == 1
    warned.says("the grace is over")
    farm.open("go")
    assert farm.finish([other]) == "slow plain\n"


@pytest.mark.parametrize("whole_group", [True, False])
def test_a_calls_own_handler_runs_and_what_it_then_returns_does_not_count(farm, whole_group):
    farm.write("""
    def f():
        stop = []
        signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
        note("begun")
        while not stop and not is_open("go"):
            time.sleep(0.001)
        note(f"stopped {len(stop)} times")
        return "partial" if stop else "whole"

    print(swimpool.Pool().submit(f).result())
    """)
    warned = farm.start()
    farm.wait_for_notes(1)
    warned.signal(signal.SIGTERM) if whole_group else warned.process.terminate()
    wait_for(lambda: not warned.processes(), "the element to leave")
    assert farm.runs() == {"begun": 1, "stopped 1 times": 1}
    farm.open("go")
    assert farm.finish([farm.start()]) == "whole\n"


@pytest.mark.parametrize("ask", ["subprocess.getoutput(line)", "os.popen(line).readline().strip()"])
def test_a_step_whose_program_the_signal_has_ended_is_not_saved(farm, ask):
    farm.write(
        f"ask = lambda line: {ask}"
        + """
import subprocess

def f():
    said = swimpool.restore([])
    while (n := len(said)) < 2:
        said.append(ask(f"touch in{n}; until [ -e step{n}.gate ]; do sleep 0.05; done; echo {n}"))
        swimpool.checkpoint(said, now=True)
    return said

print(swimpool.Pool().submit(f).result())
"""
    )
    open_steps(farm, [0])
    warned = farm.start()
    wait_for((farm.folder / "in1").exists)
    warned.signal(signal.SIGTERM)
    warned.wait()
    open_steps(farm, [1])
    assert farm.finish([farm.start()]) == "['0', '1']\n"


def test_only_a_command_that_names_its_workdir_has_one_and_it_may_keep_it(farm):
    farm.write('cd "$SWIMPOOL_WORKDIR"', "script.sh", prelude="")
    lines = 'echo 1 >"$SWIMPOOL_WORKDIR/a"; mv "$SWIMPOOL_WORKDIR" kept\nbash script.sh\n'
    farm.write(lines, "list.txt", prelude="")
    command = farm.command("sh", "list.txt")
    assert command.wait() == 1
    assert "1 of 2 commands failed" in command.err
    assert "name-SWIMPOOL_WORKDIR-in-the-command" in command.err
    assert [path.name for path in (farm.folder / "kept").iterdir()] == ["a"]


PROGRAM = """
cd "$2" || exit
n=$(cat count 2>/dev/null || echo 0)
trap 'sleep 0.3; echo $((n + 1)) >count; echo partial; exit 0' TERM
touch "$1/life$n"
while [ $n -lt 2 ]; do sleep 0.05; done
echo "whole, after $n lives"
"""


def test_a_command_that_saves_at_sigterm_is_waited_for_even_if_its_shell_dies(farm):
    farm.write(PROGRAM, "program.sh", prelude="")
    farm.write(
        'sh program.sh "$PWD" "$SWIMPOOL_WORKDIR" >out 2>&1; cat out\n', "list.txt", prelude=""
    )
    for life in range(3):
        element = farm.command("sh", "list.txt", SWIMPOOL_RUN=farm.run)
        wait_for((farm.folder / f"life{life}").exists)
        if life < 2:
            element.signal(signal.SIGTERM)
            wait_for(lambda: not element.processes(), "the element to leave")  # noqa: B023
            assert len(kept(farm, "work-*")) == 1  # it was taken over, not copied
    assert (element.wait(), element.out) == (0, "whole, after 2 lives\n")
    assert "its output is only what this attempt prints" in element.err
    assert not kept(farm)


def test_a_suspended_copy_that_wakes_corrupts_neither_the_states_nor_the_folder(farm):
    farm.write("""
    def f():
        path, step = swimpool.workdir() / "steps", swimpool.restore(0)
        is_first = first_time("attempt")
        while step < 4:
            note(f"{'first' if is_first else 'later'} {step}")
            hold(f"{'first' if is_first else 'later'}{step}")
            with path.open("a") as file:
                file.write(str(step))
            swimpool.checkpoint(step := step + 1, now=True)
        return path.read_text()

    print(swimpool.Pool().submit(f).result())
    """)
    farm.open("first0")
    sleeper = farm.start()
    in_step(farm, "first 1")
    other = farm.start().joined()
    sleeper.signal(signal.SIGSTOP)
    for gate in ("later1", "later2", "first1"):
        farm.open(gate)
    in_step(farm, "later 3")
    sleeper.signal(signal.SIGCONT)
    in_step(farm, "first 2")
    assert [path.name.split("-")[1] for path in kept(farm, "state-*")] == ["2", "3"]
    assert [path.read_text() for path in kept(farm, "work-*/steps")] == ["01", "012"]
    farm.kill_all()
    farm.open("later3")
    assert farm.finish([farm.start()]) == "0123\n"
    assert (farm.runs()["later 2"], other.term) == (1, 2)


def test_a_damaged_state_costs_only_that_save_and_status_shows_the_last(farm):
    write_walk(farm, 3, step_s=2)
    farm.start()
    open_steps(farm, range(2))
    wait_for(lambda: len(kept(farm, "state-*")) == 2)

    def status():
        command = farm.command("status", farm.run)
        command.wait()
        return command.out

    wait_for(lambda: "walk (saved " in status())
    farm.kill_all()
    kept(farm, "state-2-*")[0].write_bytes(b"\0" * 100)
    open_steps(farm, [2])
    assert farm.finish([last := farm.start()]) == walked(3)
    assert "a call of walk finds its state damaged" in last.err
    assert farm.runs() == {"0": 1, "1": 2, "2": 2}


@pytest.mark.parametrize("change", ["more calls", "an edit", "--fresh"])
def test_a_new_launch_goes_on_from_a_state_only_for_the_same_code(farm, change):
    write_walk(farm, 2)
    farm.start()
    kill_after_steps(farm, 1)
    open_steps(farm, range(3))
    steps = 3 if change == "an edit" else 2
    write_walk(farm, steps)
    options = ["--run", farm.run, *["--fresh"] * (change == "--fresh")]
    launch = farm.command("launch", "--on", "local", "-n1", "--cpus=2", *options, "sweep.py", 2, 1)
    assert (launch.wait(), launch.out) == (0, walked(steps, (2, 1)))
    assert farm.runs()["0"] == (2 if change == "more calls" else 3)


def test_a_state_is_not_used_after_an_edit_to_a_module_that_only_the_call_imports(farm):
    farm.write("""
    import importlib

    def f():
        value = swimpool.restore() or importlib.import_module(open("name.txt").read()).VALUE
        swimpool.checkpoint(value, now=True)
        hold("go")
        return value

    print(swimpool.Pool().submit(f).result())
    """)
    farm.write("model", "name.txt", prelude="")
    farm.write("VALUE = 'old'", "model.py", prelude="")
    first = farm.start()
    wait_for(lambda: kept(farm, "state-*") and saved_steps(farm))
    first.kill()
    farm.write("VALUE = 'edited'", "model.py", prelude="")
    farm.open("go")
    assert farm.finish([farm.start()]) == "edited\n"


def test_with_no_directory_the_state_and_the_workdir_outlive_every_first_peer(farm, monkeypatch):
    farm.write("""
    def f():
        path, steps = swimpool.workdir() / "steps", swimpool.restore([])
        while len(steps) < 4:
            note(len(steps))
            hold(f"step{len(steps)}")
            steps.append(len(steps))
            path.write_text(f"{path.read_text() if steps[1:] else ''}{steps[-1]}")
            swimpool.checkpoint(steps, now=True)
        swimpool.checkpoint(bytes(9 << 20), now=True)
        return steps, path.read_text()

    print(swimpool.Pool().submit(f).result())
    """)
    listed = Listed(farm)
    monkeypatch.setenv("SWIMPOOL_SECRET", SECRET)
    monkeypatch.setenv("SWIMPOOL_JOIN", ",".join(listed.places))
    monkeypatch.setenv("TMPDIR", str(scratch := Path(farm.folder, "scratch")))
    scratch.mkdir()
    listed.start()
    for step in range(3):
        holder = in_step(farm, step)
        listed.start().joined()
        wait_for(lambda: (s := inquire("mdns://swimpool")) and "heir" in [p.role for p in s.peers])
        holder.signal(signal.SIGTERM)
        holder.says("call to save")
        open_steps(farm, [step])
        wait_for(lambda: not holder.processes(), "the element to leave")  # noqa: B023
    open_steps(farm, [3])
    last = farm.elements[-1]
    assert (last.wait(), last.out) == (0, "([0, 1, 2, 3], '0123')\n")
    assert set(farm.runs().values()) == {1}
    assert "more than 8 MiB, the limit of a run with no directory" in last.err
    assert not list(scratch.iterdir())
