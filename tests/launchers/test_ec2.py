"""EC2, against moto on loopback. An instance's boot is played by running its user data."""

import base64
import json
import os
import shutil
from collections import Counter

import pytest
from click.testing import CliRunner

from swimpool.cli import main
from swimpool.launchers import keeper
from swimpool.launchers.backends import ec2 as launcher
from swimpool.launchers.backends import visibility
from swimpool.store import submissions
from tests.launchers.conftest import directory_at, output_of, state
from tests.launchers.test_contract import ARGUMENTS, REPORT

OPTIONS = ["--on", "ec2", "--option", "ImageId=ami-12345678", "--option", "InstanceType=t3.small"]


@pytest.fixture
def ec2(monkeypatch, farm):
    for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "not-a-real-key",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    monkeypatch.chdir(farm.folder)
    client = boto3.client("ec2")
    assert client.meta.endpoint_url == settings["AWS_ENDPOINT_URL"]
    yield client
    client.close()
    server.stop()


def launch(ec2, *arguments):
    """Returns the new instances, and their user data."""

    def instances():
        found = ec2.describe_instances()["Reservations"]
        return {instance["InstanceId"] for each in found for instance in each["Instances"]}

    before = instances()
    result = CliRunner().invoke(main, ["launch", *OPTIONS, *arguments])
    assert result.exit_code == 0, result.output
    new = sorted(instances() - before)
    data = ec2.describe_instance_attribute(InstanceId=new[0], Attribute="userData")
    return new, base64.b64decode(data["UserData"]["Value"])


def boot(cluster, user_data):
    """The real `shutdown` is not on this PATH."""
    farm = cluster.farm
    cluster.program("shutdown", f'echo "0 0 $*" >>{farm.folder}/shutdowns.log')
    for name in ("id", "seq", "sleep", "uname", "mkdir"):
        (cluster.desk / name).symlink_to(shutil.which(name))
    (farm.folder / "user-data").write_bytes(user_data)
    farm.spawn("env", "-i", f"PATH={cluster.desk}", "/bin/sh", farm.folder / "user-data", cwd="/")


@pytest.mark.slow
def test_an_instance_runs_the_sweep_and_ends_itself(ec2, cluster, farm):
    farm.write(REPORT)
    instances, user_data = launch(ec2, "-n", "2", "--run", "run", "sweep.py", *ARGUMENTS)
    directory = directory_at(farm.run)
    assert b"not-a-real-key" not in user_data
    attribute = "instanceInitiatedShutdownBehavior"
    found = ec2.describe_instance_attribute(InstanceId=instances[0], Attribute=attribute)
    assert found["InstanceInitiatedShutdownBehavior"]["Value"] == "terminate"
    assert state(directory) == (0, 1)  # moto starts the fewest that will do
    dry = CliRunner().invoke(main, ["launch", *OPTIONS, "-n", "2", "--dry-run", "sweep.py"])
    assert '"MaxCount": 2' in dry.output

    farm.open("calls")
    boot(cluster, user_data)
    assert json.loads(output_of(directory))[:3] == [2470, ARGUMENTS, str(farm.folder)]
    assert farm.wait_for_notes(1, "shutdowns")[0].what == "-h now"
    assert not submissions.outstanding(directory)
    assert state(directory) == (0, 1), "running instances are not cancelled"
    ec2.terminate_instances(InstanceIds=instances)
    assert state(directory) == (0, 0)


@pytest.mark.slow
def test_keep_waits_for_unlisted_instances_and_counts_only_those_that_started(
    ec2, farm, monkeypatch
):
    """moto starts one instance, whatever is asked for. Each is listed late, and then ends."""
    questions, real, alive = Counter(), launcher._instances, []

    def late(client, array, reservation):
        questions[reservation] += 1
        found = real(client, array, reservation)
        if questions[reservation] > 4:
            client.terminate_instances(InstanceIds=list(found))
        alive.append(sum(count <= 4 for count in questions.values()))
        return found if questions[reservation] > 3 else {}

    monkeypatch.setattr(launcher, "_instances", late)
    for name in ("POLL_S", "LAST_PAUSE_S"):
        monkeypatch.setattr(keeper, name, 0.001)
    monkeypatch.setattr(keeper, "MAX_BARREN_ROUNDS", 100)
    arguments = ["-n", "3", "--keep", "2", "--run", "run", str(farm.write(""))]
    result = CliRunner().invoke(main, ["launch", *OPTIONS, *arguments])
    assert result.exit_code == 4, result.output
    assert "room for only 1 of 2" in result.output
    assert len(questions) == 3
    assert max(alive) == 2
    assert min(questions.values()) > 4, "none was written off before it had ended"


def test_an_instance_that_is_listed_late_is_still_cancelled(ec2, farm, monkeypatch):
    [instance], _ = launch(ec2, "-n", "1", "--run", "run", str(farm.write("")))
    [record] = submissions.read(directory_at(farm.run))
    answers = iter([{}, {}, {instance: "pending"}])
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "_instances", lambda *_: next(answers))
        patch.setattr(visibility, "POLL_S", 0)
        launcher.Ec2().cancel(record.array, record.job)
    assert state(directory_at(farm.run)) == (0, 0)
    older = record.job.rpartition("/")[0]  # as the first release wrote it
    assert launcher.Ec2().state(record.array, older) == (0, 0)


def test_with_no_shared_folder_only_our_variables_travel(ec2, cluster, farm, monkeypatch):
    farm.write('note(os.environ["SWIMPOOL_JOIN"] + os.environ["SWIMPOOL_SECRET"])\nsys.exit(3)')
    monkeypatch.setenv("SWIMPOOL_SECRET", " and a long secret")
    arguments = ["-n", "1", "--run", "mdns://sweep", "sweep.py"]
    assert "no multicast" in CliRunner().invoke(main, ["launch", *OPTIONS, *arguments]).output
    monkeypatch.setenv("SWIMPOOL_JOIN", "127.0.0.1:7000")
    _, user_data = launch(ec2, *arguments)
    assert b"not-a-real-key" not in user_data
    shutil.rmtree(farm.folder / ".swimpool")
    boot(cluster, user_data)
    farm.wait_for_notes(1, "shutdowns")
    assert farm.notes()[0].what == "127.0.0.1:7000 and a long secret"
