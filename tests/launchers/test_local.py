"""`swimpool launch` on this machine."""

import os
import shlex
import signal

import pytest

from swimpool.store import resuming
from tests.farm import wait_for
from tests.launchers.conftest import OUTPUT, SQUARES, directory_at


def launch(farm, count, *options):
    return farm.command("launch", "--on", "local", "-n", count, *options, "sweep.py")


def test_the_output_is_shown_once_though_the_seed_is_killed_midway(farm):
    farm.write(SQUARES)
    command = launch(farm, 2, "--cpus", 1)
    wait_for(lambda: command.out == "before\n" and len(farm.notes()) == 2, "both at work")
    os.killpg(farm.notes("seeds")[0].element, signal.SIGKILL)
    farm.open("calls")
    assert (command.wait(), command.out) == (0, OUTPUT)
    assert len(farm.notes("seeds")) == 2


@pytest.mark.slow
def test_ctrl_c_ends_every_peer_and_the_printed_command_resumes(farm):
    farm.write(SQUARES.replace('hold("calls")', 'x < 10 or hold("calls")'))
    command = launch(farm, 1, "--cpus", 1)
    farm.wait_for_notes(11)
    command.signal(signal.SIGINT)
    assert command.wait() == 130
    wait_for(lambda: not command.processes(), "every process to end")
    again = command.err.rpartition("This resumes it: ")[2].strip()
    (run,) = (farm.folder / ".swimpool").iterdir()
    assert resuming.command(directory_at(run), None) == f"cd {farm.folder} && {again}"

    farm.open("calls")
    resumed = farm.command(*shlex.split(again)[1:])
    assert (resumed.wait(), resumed.out) == (0, OUTPUT)
    calls = farm.runs()
    reused = launch(farm, 1, "--run", run)
    assert (reused.wait(), reused.out) == (0, OUTPUT)
    assert farm.runs() == calls


def test_a_launch_joins_a_run_that_is_under_way(farm):
    farm.write(SQUARES)
    seed = farm.start(_SWIMPOOL_LABEL="by hand")
    farm.wait_for_notes(1)
    command = launch(farm, 1, "--cpus", 1, "--run", farm.run)
    farm.wait_for_notes(2)
    farm.open("calls")
    assert (command.wait(), command.out, seed.wait()) == (0, OUTPUT, 0)
    assert len(farm.notes("seeds")) == 1


def test_the_seeds_status_is_passed_on_and_no_element_starts_after_the_end(farm):
    farm.write('note(sys.argv[1:])\nwith swimpool.Pool():\n    print("partly")\n    sys.exit(7)')
    words = ["--on", "a b", "$x%", "'\"\n"]
    command = farm.command("launch", "--on", "local", "-n", 50, "--at-once", 1, "sweep.py", *words)
    assert (command.wait(), command.out) == (7, "partly\n")
    assert [note.what for note in farm.notes()] == [str(words)]


def test_an_error_before_the_pool_is_shown_and_not_repeated(farm):
    farm.write("import no_such_module")
    command = launch(farm, 50, "--keep", 1)
    assert command.wait() == 1
    assert command.err.count("No module named 'no_such_module'") == 1


def test_a_script_with_no_pool_is_pointed_out(farm):
    farm.write("")
    command = launch(farm, 1)
    assert command.wait() == 4
    assert "make a swimpool.Pool()?" in command.err


def test_the_time_limit_ends_an_element(farm):
    farm.write('hold("never")')
    assert launch(farm, 1, "--time", "1s").wait() == 128 + signal.SIGTERM
