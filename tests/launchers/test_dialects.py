"""Where versions and settings of a scheduler differ, on its stand-in."""

import os
import shlex
import threading

import pytest
from click.testing import CliRunner

from swimpool.cli import main
from swimpool.launchers.backends import drmaa, visibility
from swimpool.launchers.backends.lsf import Lsf
from swimpool.store import submissions
from swimpool.store.submissions import JobArray
from tests.farm import wait_for
from tests.launchers.conftest import directory_at, state, wait_for_state


@pytest.fixture
def launch(cluster, farm, monkeypatch):
    """Submits an array that stays pending."""
    monkeypatch.chdir(farm.folder)  # by which the cluster knows the elements that it must end

    def launch(on, line):
        cluster.install(on)
        for name in ("lsid", "bparams") * (on == "lsf"):
            cluster.program(name, (cluster.desk / "bsub").read_text().replace(" bsub", f" {name}"))
        (cluster.desk / "hold").touch()
        words = ["launch", "--on", on, "--run", str(farm.run), *shlex.split(line)]
        return CliRunner().invoke(main, [*words, str(farm.write('note(""); hold("never")'))])

    return launch


@pytest.mark.parametrize("per_task", [False, True])
@pytest.mark.parametrize("version", ["10.1.0.8", "10.1.0.13"])
def test_lsf_reserves_what_was_asked_for_however_the_site_counts(
    launch, cluster, version, per_task
):
    (cluster.desk / "version").write_text(version)
    if per_task:
        (cluster.desk / "per_task").touch()
    assert launch("lsf", "-n 1 --cpus 4 --gpus 4 --memory 8G").exit_code == 0
    one = launch("lsf", "-n 1 --cpus 4 --gpus 1")
    reserved = [job["reserved"] for job in cluster.jobs()]
    if per_task and version == "10.1.0.8":
        assert "takes a multiple of 4 GPUs" in one.output
        assert reserved == [[4, 8192]]
    else:
        assert reserved == [[4, 8192], [1, None]]


def test_an_lsf_job_that_is_listed_late_is_pending_and_is_cancelled(
    launch, cluster, farm, monkeypatch
):
    unlisted, directory = cluster.desk / "unlisted", directory_at(farm.run)
    unlisted.touch()
    launch("lsf", "-n 3")
    assert state(directory) == (3, 0)
    [record] = submissions.read(directory)
    with monkeypatch.context() as patch:
        patch.setattr(visibility, "PATIENCE_S", 0)
        with pytest.raises(OSError, match="too new to be listed"):
            Lsf().cancel(record.array, record.job)

    monkeypatch.setattr(visibility, "POLL_S", 0.01)
    cancelling = threading.Thread(target=Lsf().cancel, args=(record.array, record.job))
    cancelling.start()
    wait_for(lambda: len(unlisted.read_text().split()) > 3, "two more questions")
    unlisted.rename(cluster.desk / "questions")
    cancelling.join()
    assert state(directory) == (0, 0)


def test_an_old_lsf_job_that_is_not_listed_is_gone(launch, cluster, farm):
    (cluster.desk / "unlisted").touch()
    launch("lsf", "-n 3")
    [record] = submissions.read(directory_at(farm.run))
    os.utime(record.array.script, (0, record.time - visibility.MAX_LAG_S))
    assert state(directory_at(farm.run)) == (0, 0)


def test_a_pbs_that_cannot_throttle_points_to_keep(launch, cluster):
    (cluster.desk / "version").write_text("20.0.1")
    refused = launch("pbs", "-n 9 --at-once 3")
    assert refused.exit_code == 1
    assert "illegal -J value" in refused.output
    assert "Use --keep 3 in place of --at-once" in refused.output
    assert launch("pbs", "-n 9").exit_code == 0


def test_torque_counts_and_cancels_the_subjobs_that_it_has_yet_to_make(launch, cluster, farm):
    launch("torque", "-n 1000 --at-once 1")
    (cluster.desk / "hold").unlink()
    directory = directory_at(farm.run)
    wait_for_state(directory, (999, 1))
    farm.wait_for_notes(1)
    submissions.cancel_pending(directory)
    [job] = cluster.jobs()
    assert list(job["states"].values()) == ["running"] + ["done"] * 999


def native(system, **wanted):
    return drmaa._native(JobArray(name="a", script="", log_prefix="", count=2, **wanted), system)


@pytest.mark.parametrize("system", ["SGE 8.1.9", "UGE 8.6.7", "OCS 9.0.10", "GCS 9.1.5 (250826)"])
def test_drmaa_knows_grid_engine_by_each_of_its_names(system):
    assert "-l h_rt=0:01:00" in native(system, time_s=60)
    with pytest.raises(ValueError, match="PBS/Torque's DRMAA library"):
        native("PBS/Torque", time_s=60)


@pytest.mark.parametrize(
    ("row", "gpus", "request_"),
    [
        ("gpu gpu RSMAP <= YES HOST 0 0", 1, "gpu=1"),
        ("gpu_card gc RSMAP <= YES YES 0 0", 8, "gpu_card=2"),
        ("ngpus ng INT <= YES JOB 0 0", 1, "ngpus=1"),
        ("gpu gpu RSMAP <= YES YES 0 0", 1, None),
    ],
)
def test_grid_engine_s_resource_maps_are_asked_for_as_they_count(cluster, row, gpus, request_):
    cluster.program("qconf", f"echo '{row}'")
    wanted = {"gpus": gpus, "options": ("-pe smp 4",)}
    if request_:
        assert f"-l {request_} " in native("GCS 9.1.5", **wanted)
    else:
        with pytest.raises(ValueError, match="take a multiple of 4 GPUs"):
            native("GCS 9.1.5", **wanted)
