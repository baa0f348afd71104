"""`swimpool launch --sh`."""

import os
import shlex
import signal

import pytest
from click.testing import CliRunner

from swimpool.cli import main
from swimpool.store.run_state import RunState
from tests.commands.lists import held, noted, ran, save, the_run, wait_for_start
from tests.farm import wait_for
from tests.launchers.conftest import cluster, output_of, sh, state, wait_for_state  # noqa: F401

ONE_ELEMENT = ("-n1", "--on", "lsf", "--sh", "commands.txt", "-j1")


@pytest.mark.slow
def test_a_launch_shares_the_ledger_of_its_file_and_passes_flags_on(farm):
    save(farm, noted("a"))
    assert farm.command("sh", "commands.txt").wait() == 0
    flaky = noted("flaky", "test -e tried || { touch tried; exit 1; }; echo second")
    save(farm, noted("a"), flaky, noted("bad", "exit 3"))
    launch = farm.command("launch", "--on", "local", "-n2", "--sh", "commands.txt", "--retries", 1)
    assert (launch.wait(), launch.out) == (1, "a\nsecond\n")
    assert "1 of 3 commands failed:\n  line 3:" in launch.err
    assert ran(farm) == {"a": 1, "flaky": 2, "bad": 2}


def test_elements_know_their_memory_and_an_edited_list_must_wait(cluster, farm):  # noqa: F811
    cluster.install("lsf")
    alone = "mkdir busy && sleep 0.2 && rmdir busy"
    save(farm, held("a"), alone, alone, "echo $_SWIMPOOL_MEMORY")
    words = shlex.split("--on lsf -n1 --memory 300M --sh commands.txt -j3 --memory 200M")
    directory = cluster.launch(*words)
    assert directory.path == str(the_run(farm))
    wait_for_start(farm, "a")

    save(farm, noted("b"))
    edited = cluster.start(*words)
    assert edited.wait() == 1
    assert "still at work on another version of the list" in edited.err
    assert len(cluster.attempts()) == 1

    farm.open("go")
    assert output_of(directory) == "a\n300\n"  # published only if no two ran at once
    wait_for_state(directory, (0, 0))


def test_a_queued_launch_is_joined_only_by_one_with_the_same_work(cluster, farm):  # noqa: F811
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    save(farm, noted("a"))
    directory = cluster.launch(*ONE_ELEMENT)
    other = cluster.start(*ONE_ELEMENT, "--version", 2)
    assert (other.wait(), "another version of the list" in other.err) == (1, True)
    cluster.launch(*ONE_ELEMENT)
    assert state(directory) == (2, 0)

    for job in ("101", "102"):
        sh("bkill", job)
    cluster.launch(*ONE_ELEMENT, "--version", 2)
    assert state(directory) == (1, 0)


def test_a_launch_between_two_of_its_elements_keeps_the_list_that_it_read(cluster, farm):  # noqa: F811
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    save(farm, noted("as-submitted"))
    directory = cluster.launch("-n2", "--at-once", 1, *ONE_ELEMENT[1:])
    as_read = "echo $$ >pid; " + held("as-read")
    save(farm, as_read)
    (cluster.desk / "hold").unlink()
    wait_for_start(farm, "as-read")
    (cluster.desk / "hold").touch()
    os.killpg(os.getpgid(int((farm.folder / "pid").read_text())), signal.SIGKILL)
    wait_for_state(directory, (1, 0))

    save(farm, noted("as-submitted"))
    edited = cluster.start(*ONE_ELEMENT)
    assert (edited.wait(), "another version of the list" in edited.err) == (1, True)
    save(farm, as_read)
    cluster.launch(*ONE_ELEMENT)
    assert state(directory) == (2, 0)


@pytest.mark.parametrize(("version", "pending"), [("1", 0), ("2", 1)])
def test_an_end_cancels_only_launches_whose_work_it_did(version, pending, cluster, farm):  # noqa: F811
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    save(farm, noted("a"))
    directory = cluster.launch(*ONE_ELEMENT, "--version", version)
    assert farm.command("sh", "commands.txt", "--version", 1).wait() == 0
    assert state(directory) == (pending, 0)
    (cluster.desk / "hold").unlink()
    wait_for_state(directory, (0, 0))
    assert ran(farm) == {"a": 1 + pending}


@pytest.mark.parametrize(("version", "output"), [("1", "first\n"), ("2", "second\n")])
def test_a_keeper_waits_for_the_end_of_its_own_work(version, output, cluster, farm):  # noqa: F811
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    save(farm, "cat word")
    (farm.folder / "word").write_text("first\n")
    keeper = cluster.start("--keep", 1, *ONE_ELEMENT, "--version", version)
    wait_for(lambda: "submitted 1 element" in keeper.err, "the submission")
    assert farm.command("sh", "commands.txt", "--version", 1).wait() == 0
    (farm.folder / "word").write_text("second\n")
    (cluster.desk / "hold").unlink()
    assert (keeper.wait(), keeper.out) == (0, output)


def test_stop_ends_a_keeper_that_an_end_has_spared(cluster, farm):  # noqa: F811
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    save(farm, noted("a"))
    keeper = cluster.start("--keep", 1, "-n2", *ONE_ELEMENT[1:], "--version", 2)
    wait_for(lambda: "submitted 1 element" in keeper.err, "the submission")
    assert farm.command("sh", "commands.txt").wait() == 0
    assert farm.command("stop").wait() == 0
    assert (keeper.wait(), keeper.out, len(cluster.attempts())) == (RunState.STOPPED, "", 1)


def test_stop_cancels_a_launch_that_an_end_has_spared(cluster, farm):  # noqa: F811
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    save(farm, noted("a"))
    directory = cluster.launch(*ONE_ELEMENT, "--version", 2)
    assert farm.command("sh", "commands.txt").wait() == 0
    assert farm.command("status").wait() == 3
    assert farm.command("stop").wait() == 0
    assert state(directory) == (0, 0)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("commands.txt", 1, "put --sh before it"),
        ("--sh missing.txt", 2, "'missing.txt' does not exist"),
        ("--sh /dev/null", 1, "not a file that the elements could read"),
        ("--sh broken.txt", 1, "line 1 of broken.txt ends in a backslash"),
        ("--sh empty.txt", 0, "there are no commands in empty.txt"),
        ("--sh commands.txt --timeout soon", 2, "'soon' is not a time limit"),
        ("--sh commands.txt --queue long", 2, "come before --sh"),
        ("--sh commands.txt --run elsewhere", 2, "Put --run before --sh"),
        ("--cpus 2 --sh commands.txt --cpus 4", 1, "gives each element only 2"),
        ("--time 1h --sh commands.txt --duration 2h", 1, "gives each element only 3600 s"),
        ("--dry-run --sh commands.txt -j2", 0, " sh commands.txt -j2\n"),
    ],
)
def test_nothing_is_submitted(line, status, message, cluster, farm, monkeypatch, capfd):  # noqa: F811
    cluster.install("lsf")
    monkeypatch.chdir(farm.folder)
    save(farm, noted("a"))
    save(farm, "echo \\", name="broken.txt")
    save(farm, "# later", name="empty.txt")
    result = CliRunner().invoke(main, ["launch", "--on", "lsf", "-n2", *shlex.split(line)])
    assert result.exit_code == status
    assert message in result.output + capfd.readouterr().err
    assert not cluster.attempts()
    assert not (farm.folder / ".swimpool").exists()
