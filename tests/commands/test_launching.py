"""`swimpool launch --sh`."""

import shlex

import pytest
from click.testing import CliRunner

from swimpool.cli import main
from tests.commands.lists import held, noted, ran, save, the_run, wait_for_start
from tests.launchers.conftest import cluster, output_of, wait_for_state  # noqa: F401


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
