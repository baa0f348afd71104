"""Peers and commands derive the same key from the same bytes."""

import os

from tests.runs.test_no_directory import SWEEP, Listed


def test_status_reaches_a_run_whose_secret_is_not_utf8_and_only_with_that_secret(farm):
    farm.write(SWEEP)
    listed = Listed(farm, count=1)
    secret, other = (os.fsdecode(b"caf\xe9 au lait, " * 2 + end) for end in (b"\xfe", b"\xff"))
    listed.start(secret).joined()
    asking = [
        farm.command("status", "mdns://swimpool", SWIMPOOL_SECRET=x, SWIMPOOL_JOIN=listed.places[0])
        for x in (secret, other)
    ]
    assert [command.wait() for command in asking] == [3, 2]
    assert "refused" in asking[1].err
