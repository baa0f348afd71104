"""`swimpool sh` as every element of an array."""

import signal

import pytest

from tests.commands.lists import held, noted, ran, save, the_run, wait_for_start
from tests.farm import wait_for


def element(farm, job, index, *flags, cwd=None, **variables):
    slurm = {"ARRAY_JOB_ID": job, "JOB_ID": job + index, "ARRAY_TASK_ID": index}
    slurm |= {"SUBMIT_DIR": farm.folder, "ARRAY_TASK_COUNT": 9}
    variables |= {f"SLURM_{name}": value for name, value in slurm.items()}
    return farm.command("sh", "commands.txt", "-j1", *flags, cwd=cwd, **variables)


@pytest.mark.slow
def test_a_launch_keeps_its_first_list_and_the_next_one_reuses_its_results(farm):
    save(farm, noted("a"), held("b"), noted("c"))
    first = element(farm, 100, 1)
    wait_for_start(farm, "b")
    the_run(farm)
    farm.wait_until_synced()
    first.signal(signal.SIGTERM)
    first.wait()
    (farm.folder / "commands.txt").write_text("half an edit \\")
    farm.open("go")
    home = farm.folder / "home"
    home.mkdir()
    successor = element(farm, 100, 2, cwd=home, HOME=home)
    assert farm.finish([successor]) == successor.out == "a\nb\nc\n"
    assert ran(farm) == {"a": 1, "b": 2, "c": 1}

    save(farm, noted("d"), noted("a"))
    late = element(farm, 100, 3)
    assert (late.wait(), late.out) == (0, "")
    assert farm.finish([element(farm, 200, 1)]) == "d\na\n"
    assert ran(farm) == {"a": 1, "b": 2, "c": 1, "d": 1}


@pytest.mark.slow
def test_another_array_helps_with_the_same_list_and_waits_with_an_edited_one(farm):
    save(farm, held("a"), held("b"))
    first = element(farm, 100, 1)
    wait_for_start(farm, "a")
    helper = element(farm, 200, 1)
    wait_for_start(farm, "b")
    save(farm, held("a"), noted("c"))
    edited = element(farm, 300, 1).says("waiting for another swimpool sh")
    farm.open("go")
    assert [each.wait() for each in (first, helper, edited)] == [0, 0, 0]
    assert [each.out for each in (first, helper, edited)] == ["a\nb\n", "", "a\nc\n"]
    assert ran(farm) == {"a": 1, "b": 1, "c": 1}


def test_peers_started_by_hand_share_the_work_and_only_the_seed_fails(farm):
    save(farm, held("a"), held("b"), "exit 7")
    peers = [farm.command("sh", "commands.txt", "-j1", SWIMPOOL_RUN=farm.run) for _ in range(2)]
    wait_for(lambda: len(ran(farm)) == 2, "both to be in a command")
    farm.open("go")
    assert sorted((peer.wait(), peer.out) for peer in peers) == [(0, ""), (1, "a\nb\n")]
