"""`swimpool launch --keep`."""

import os
import signal

import pytest

from tests.farm import wait_for
from tests.launchers.conftest import OUTPUT, SQUARES, directory_at, output_of


@pytest.fixture
def keep(cluster, farm):
    def keep(count, script=SQUARES):
        options = ("--on", "lsf", "-n", count, "--keep", 1, "--run", farm.run)
        return cluster.install("lsf").start(*options, farm.write(script))

    return keep


def kill_element(farm, number):
    os.killpg(farm.wait_for_notes(number)[-1].element, signal.SIGKILL)


def test_a_lost_element_is_replaced_and_the_output_is_shown_once(keep, cluster, farm):
    keeper = keep(5)
    kill_element(farm, 1)
    farm.wait_for_notes(2)
    farm.open("calls")
    assert (keeper.wait(), keeper.out) == (0, OUTPUT)
    assert [note.what for note in farm.notes("elements")] == ["1", "2.1"]
    assert len(cluster.attempts()) == 2


def test_a_job_that_is_listed_late_is_not_submitted_again(keep, cluster, farm):
    unlisted = cluster.desk / "unlisted"
    for path in (unlisted, cluster.desk / "hold"):
        path.touch()
    keeper = keep(5)
    wait_for(lambda: len(unlisted.read_text().split()) > 3 or not keeper.alive, "some questions")
    assert len(cluster.attempts()) == 1
    farm.open("calls")
    for path in (unlisted, cluster.desk / "hold"):
        path.unlink()
    assert (keeper.wait(), keeper.out) == (0, OUTPUT)


def test_killing_the_keeper_harms_nothing(keep, farm):
    keeper = keep(5)
    farm.wait_for_notes(1)
    keeper.kill()
    farm.open("calls")
    assert output_of(directory_at(farm.run)) == OUTPUT


def test_no_more_than_n_are_submitted(keep, cluster, farm):
    keeper = keep(1)
    kill_element(farm, 1)
    assert keeper.wait() == 4
    assert "This resumes it: swimpool launch --on lsf -n 1 --keep 1 --run" in keeper.err
    assert len(cluster.attempts()) == 1


def test_the_attempts_stop_when_the_scheduler_refuses_every_submission(keep, cluster, farm):
    keeper = keep(100, 'note("")\nhold("never")')
    wait_for(farm.notes, "an element")
    (cluster.desk / "refuse").write_text("Queue is closed")
    kill_element(farm, 1)
    assert keeper.wait() == 4
    assert keeper.err.count("Queue is closed") == 3
    assert len(cluster.attempts()) == 4


def test_a_script_that_cannot_start_does_not_use_up_the_allowance(keep, cluster):
    keeper = keep(100, "import no_such_module")
    assert keeper.wait() == 4
    assert "before any of them reaches swimpool.Pool()" in keeper.err
    assert len(cluster.attempts()) == 3
