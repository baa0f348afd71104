"""Mistakes that would spoil a whole launch, found before any element waits in a queue."""

import os
import warnings
import zipfile

from swimpool.discovery.meeting import network_name, parse_join
from swimpool.launchers.registry import qsub_kind
from swimpool.p2p.credentials import check_passphrase
from swimpool.script.settings import network_secret, read_settings

MAX_CHECKED_BYTES = 4 << 20


def check_file(path: str) -> None:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a file that the elements could read. Save it as one.")


def check_script(path: str) -> None:
    """Elements run it with this Python, so what does not compile here does not there."""
    check_file(path)
    if path.endswith(".pyc") or zipfile.is_zipfile(path):
        return
    with open(path, "rb") as file:
        source = file.read(MAX_CHECKED_BYTES + 1)
    if len(source) > MAX_CHECKED_BYTES:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"{path} is not a Python script that can run: {error}. Nothing was submitted. "
            "For a list of shell commands, put --sh before it."
        ) from None


def check_qsub(on: str) -> None:
    """Each of the three would misread the others' options."""
    if on in ("gridengine", "pbs", "torque") and (kind := qsub_kind()) not in (on, None):
        raise ValueError(f"the qsub on the PATH belongs to {kind}, not to {on}. Use --on {kind}.")


def check_variables(on: str, run: str) -> None:
    """All but SWIMPOOL_BIND, which only the elements' hosts can judge."""
    read_settings(None, None, None, None, None, False)
    listed = parse_join(os.environ.get("SWIMPOOL_JOIN", ""))
    if network_name(run) is None:
        return
    check_passphrase(network_secret())
    if on == "ec2" and not listed:
        raise ValueError(
            "EC2 has no multicast. Start one peer yourself with SWIMPOOL_BIND=:PORT and set "
            "SWIMPOOL_JOIN=HOST:PORT here, or give --run a folder that the instances share."
        )
