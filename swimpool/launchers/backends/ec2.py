"""Amazon EC2: one instance for each element, which ends when its peer does."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from swimpool.launchers import jobscript
from swimpool.launchers.backends.builtin import BuiltIn
from swimpool.launchers.backends.visibility import cancel_as_they_appear, may_be_unlisted
from swimpool.process import say
from swimpool.store.submissions import JobArray

MAX_USER_DATA_BYTES = 16384
MOUNT_WAIT_S = 300
OURS = ("UserData", "MinCount", "MaxCount", "InstanceInitiatedShutdownBehavior")


class Ec2(BuiltIn):
    """Its id for a job is the region, the reservation and the number of instances in it."""

    ignores = ("gpus", "memory", "queue")  # the instance type decides
    supervised = False

    def describe(self, array: JobArray) -> str:
        return f"EC2 RunInstances {json.dumps(_parameters(array), indent=1)}"

    def submit(self, array: JobArray) -> str:
        parameters = _parameters(array)
        with _client(parameters.pop("Region", None)) as ec2:
            reservation = ec2.run_instances(**parameters, UserData=_user_data(array))
            if (started := len(reservation["Instances"])) < array.count:
                say(f"EC2 had room for only {started} of {array.count} instances")
            return f"{ec2.meta.region_name}/{reservation['ReservationId']}/{started}"

    def accepted(self, array: JobArray, job: str) -> int:
        return _parse(job)[2]

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        region, reservation, started = _parse(job)
        with _client(region) as ec2:
            states = list(_instances(ec2, array, reservation).values())
        unlisted = max(0, started - len(states)) if may_be_unlisted(array) else 0
        return states.count("pending") + unlisted, states.count("running")

    def cancel(self, array: JobArray, job: str) -> None:
        region, reservation, started = _parse(job)

        def cancel_listed() -> bool:
            states = _instances(ec2, array, reservation)
            if pending := [name for name, state in states.items() if state == "pending"]:
                ec2.terminate_instances(InstanceIds=pending)
            return len(states) >= started

        with _client(region) as ec2:
            cancel_as_they_appear(array, cancel_listed)


def _parse(job: str) -> tuple[str, str, int]:
    region, reservation, *started = job.split("/")
    return region, reservation, int(started[0]) if started else 0  # older records have no number


def _parameters(array: JobArray) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for option in array.options:
        found = re.fullmatch(r"([A-Z]\w+)=(.+)", option, re.DOTALL)
        if not found or found[1] in OURS:
            raise ValueError(
                "for EC2, --option is Region or a parameter of RunInstances, such as "
                f"InstanceType=c7i.large, other than {', '.join(OURS)}. {option!r} is not."
            )
        name, value = found.groups()
        try:
            is_json = value[0] in "[{" or value in ("true", "false")
            parameters[name] = json.loads(value) if is_json else value
        except ValueError as error:
            raise ValueError(f"the value of --option {name} is not valid JSON: {error}") from None
    if not {"ImageId", "LaunchTemplate"} & parameters.keys():
        raise ValueError(
            "--on ec2 needs an image that has this Python and this folder at the same paths: "
            "--option ImageId=ami-... --option InstanceType=..."
        )
    tags = {"ResourceType": "instance", "Tags": [{"Key": "swimpool", "Value": array.name}]}
    others = []
    for specification in parameters.get("TagSpecifications", ()):
        if isinstance(specification, dict) and specification.get("ResourceType") == "instance":
            tags["Tags"] = [*tags["Tags"], *specification.get("Tags", ())]
        else:
            others.append(specification)
    return parameters | {
        "MinCount": 1,
        "MaxCount": array.count,
        "InstanceInitiatedShutdownBehavior": "terminate",
        "TagSpecifications": [tags, *others],
    }


def _user_data(array: JobArray) -> str:
    """Runs as root at boot. The job script is in it only if there is no folder to read it from."""
    text, path = jobscript.load(array.script), shlex.quote(array.script)
    lines = [
        "#!/bin/sh",
        "trap 'shutdown -h now' EXIT",
        f'[ "$(id -u)" = {os.getuid()} ] || '
        f'become="setpriv --reuid {os.getuid()} --regid {os.getgid()} --clear-groups"',
    ]
    if jobscript.needs_no_folder(text):
        end = f"END_{os.urandom(16).hex()}"
        lines.append(f"$become /bin/sh -s \"$(uname -n)\" <<'{end}'\n{text}{end}")
    else:
        lines += [
            f"for _ in $(seq {MOUNT_WAIT_S}); do $become test -e {path} && break; sleep 1; done",
            f'$become /bin/sh {path} "$(uname -n)"',
        ]
    data = "\n".join(lines) + "\n"
    if len(os.fsencode(data)) > MAX_USER_DATA_BYTES:
        raise ValueError(
            f"the arguments and the SWIMPOOL_ variables exceed EC2's {MAX_USER_DATA_BYTES} bytes "
            "of user data. Put the arguments into a file on the image."
        )
    return data


def _instances(ec2: Any, array: JobArray, reservation: str) -> dict[str, str]:
    pages = ec2.get_paginator("describe_instances").paginate(
        Filters=[{"Name": "tag:swimpool", "Values": [array.name]}]
    )
    return {
        instance["InstanceId"]: instance["State"]["Name"]
        for page in pages
        for found in page["Reservations"]
        if found["ReservationId"] == reservation
        for instance in found["Instances"]
    }


@contextlib.contextmanager
def _client(region: str | None) -> Iterator[Any]:
    try:
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise OSError("--on ec2 needs boto3: pip install boto3") from None
    try:
        with contextlib.closing(boto3.client("ec2", region_name=region)) as client:
            yield client
    except (BotoCoreError, ClientError) as error:
        raise OSError(f"EC2: {error}") from None
