"""How hosts are named."""

import pytest

from swimpool.stealing.resources import host_key


@pytest.mark.parametrize(
    ("name", "key"),
    [("Node7.cluster.org", "node7"), (" gpu-1\n", "gpu-1"), ("10.0.0.7", "10.0.0.7")],
)
def test_hosts_are_matched_by_their_short_names(name, key):
    assert host_key(name) == key
