"""Lists of hosts for ssh."""

import pytest

from swimpool.launchers.backends.hosts import Host, parse_hosts, read_hosts

HOSTS = "# café\nnode1\nnode1  # again\n\n2*ada@node2:22\t10.0.0.2\n[::1]:23 ib0, node3 slots=2"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_host_file_as_people_save_it(encoding, newline, tmp_path):
    (tmp_path / "hosts").write_text(HOSTS, encoding=encoding, newline=newline)
    assert read_hosts(str(tmp_path / "hosts")) == [
        *[Host("node1")] * 2,
        *[Host("ada@node2", 22, "10.0.0.2")] * 2,
        Host("::1", 23, "ib0"),
        *[Host("node3")] * 2,
    ]


@pytest.mark.parametrize("text", ["-v", "a b", "a 4", "a,4", "a:0", "a:x", "n[1-4]", "0*a", "a@"])
def test_an_unclear_host_is_refused(text):
    with pytest.raises(ValueError, match=r"\[user@\]host"):
        parse_hosts(text)
