"""`hdfs_hosts` with a stand-in for the client. tests/hdfs has the real one."""

import os
import pickle
import socket
from pathlib import Path

import psutil
import pytest

import swimpool
from swimpool import notices
from swimpool.script.hdfs import client as hdfs_client
from swimpool.script.options import Options
from tests.farm import wait_for

NAMES = {
    "10.0.0.1": ["Node1.example.org", "node1"],
    "10.0.0.2": ["node2.example.org"],
    "10.0.0.3": ["node3-ib", "node3"],
}
# What each version says of a file's redundancy, of a block's replicas, and of one replica.
VERSIONS = {
    "2.6": ("", "repl=2 ", "10.0.0.{}:50010"),
    "2.7": ("", "repl=2 ", "DatanodeInfoWithStorage[10.0.0.{}:50010,DS-5f,DISK]"),
    "3": (
        "replicated: replication=2, ",
        "Live_repl=2  ",
        "DatanodeInfoWithStorage[10.0.0.{}:9866,DS-5f,DISK]",
    ),
}
BLOCK = "BP-7-10.0.0.9-1600000000000:blk_1073741825_1001"


def file(name, *blocks, version="3"):
    """A block is its length and the last bytes of its replicas' addresses."""
    redundancy, count, replica = VERSIONS[version]
    size = sum(block[0] for block in blocks)
    text = f"{name} {size} bytes, {redundancy}{len(blocks)} block(s):  OK\n"
    for at, (length, *hosts) in enumerate(blocks):
        text += f"{at}. {BLOCK} len={length} {count}[{', '.join(map(replica.format, hosts))}]\n"
    return text + "\n"


def listing(*files, root="/data/run7", verdict="HEALTHY"):
    end = f"Status: {verdict}\n\n\nThe filesystem under path '{root}' is {verdict}\n"
    return f"FSCK started by me from /10.0.0.9\n{root} <dir>\n{''.join(files)}{end}"


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Sets what `hdfs` prints, and what it does then."""

    def look_up(address):
        if address not in NAMES:
            raise socket.herror(1, "Unknown host")
        return NAMES[address][0], NAMES[address][1:], [address]

    def install(out="", err="", then=""):
        Path("out").write_text(out)
        Path("err").write_text(err)
        Path("hdfs").write_text(f'#!/bin/sh\necho "$@" >>asked; cat out; cat err >&2\n{then}\n')
        Path("hdfs").chmod(0o755)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(socket, "gethostbyaddr", look_up)
    monkeypatch.setattr(notices, "_given", {})
    monkeypatch.setattr(notices, "_deliver", None)
    return install


@pytest.mark.parametrize("version", VERSIONS)
def test_hosts_are_ranked_by_bytes_and_not_by_blocks(client, version, capsys):
    files = {
        "a": [(100, 2), (30, 1), (30, 1), (10, 3)],
        "sub/é 5 bytes, 1 block(s): #%20": [(500, 3, 1)],
        "sub/line\nbreak": [(9000, 2)],
        "empty": [],
    }
    texts = (file(f"/data/run7/{name}", *files[name], version=version) for name in files)
    client(listing(*texts, "/data/run7/bare <dir>\n"))
    hosts = pickle.loads(pickle.dumps(swimpool.hdfs_hosts("/data/run7")))
    assert hosts("a") == ["node2", "node1"]
    assert hosts("sub/é 5 bytes, 1 block(s): #%20") == ["node1", "node3-ib", "node3"]
    assert hosts("sub") == hosts("/data/run7") == ["node1", "node3-ib", "node3"]
    assert hosts("empty") == hosts("bare") == []
    assert Options(prefer=hosts).needs_of(("a", 7), {}).hosts == ("node2", "node1")
    assert Path("asked").read_text() == "fsck /data/run7 -files -blocks -locations\n"
    assert not capsys.readouterr().err


def test_stripes_count_as_parts_and_a_lost_block_spoils_nothing(client):
    stripes = ", ".join(f"blk_-9{n}:{VERSIONS['3'][2].format(n)}" for n in (1, 3))
    coded = "/data/run7/coded 600 bytes, erasure-coded: policy=RS-6-3-1024k, 1 block(s):  OK\n"
    coded += f"0. {BLOCK} len=600 Live_repl=9  [{stripes}]\n"
    lost = "/data/run7/lost 310 bytes, 2 block(s): \n/data/run7/lost: CORRUPT blockpool BP-7\n"
    lost += f"0. {BLOCK} len=10 MISSING!\n1. {BLOCK} len=300 repl=1 [10.0.0.2:50010]\n"
    client(listing(coded, lost, verdict="CORRUPT"), then="exit 1")
    hosts = swimpool.hdfs_hosts("/data/run7")
    assert hosts("coded") == ["node1", "node3-ib", "node3"]
    assert hosts("lost") == hosts("/data/run7") == ["node2"]


def test_a_file_may_be_named_in_many_ways(client):
    client(listing(file("/user/me/-x/a", (1, 1)), root="/user/me/-x"))
    hosts = swimpool.hdfs_hosts(Path("-x"))
    assert Path("asked").read_text().startswith("fsck ./-x ")
    uris = [f"hdfs://{host}/user/me/-x/a" for host in ("", "site", "hub:8020")]
    for name in ("a", "./a", b"a", "-x/a", "-x/", "//user/me//-x/a/", *uris, *map(Path, uris)):
        assert hosts(name) == ["node1"], name
    assert hosts("a", "b", self="c") == hosts(n=3, path="a") == ["node1"]
    with pytest.raises(TypeError, match="first argument, which is of type int"):
        hosts(3, "a")
    assert swimpool.hdfs_hosts("/mounted/")("/mounted/a") == ["node1"]


def test_unknown_files_and_nameless_hosts_get_one_warning_each(client, capsys):
    client(listing(file("/data/run7/a", (1, 4, 2))))
    hosts = swimpool.hdfs_hosts("/data/run7")
    assert hosts("a") == ["node2", "10.0.0.4"]
    assert hosts("b") == hosts("/data/run70/a") == hosts("/data") == []
    nameless, unknown = capsys.readouterr().err.splitlines()
    assert "no host name for 1 of 2 DataNodes, such as 10.0.0.4" in nameless
    assert "does not know 'b'" in unknown


@pytest.mark.parametrize(
    ("out", "err", "kind", "advice"),
    [
        ("Path '/a' does not exist", "", FileNotFoundError, "no such path"),
        ("", "java.net.ConnectException: to hub\n\tat X", ConnectionError, "NameNode.*to hub$"),
        ("", "GSSException: No valid credentials", PermissionError, "kinit"),
        ("", "JAVA_HOME is not set", OSError, "Try it in a shell.*JAVA_HOME"),
        (file("/a", (1, 1)), "", OSError, "failed.*said: nothing"),
    ],
    ids=["no path", "no NameNode", "no ticket", "no Java", "cut short"],
)
def test_a_failure_is_named_though_the_status_is_0(client, out, err, kind, advice):
    client(out, err)
    with pytest.raises(kind, match=advice):
        swimpool.hdfs_hosts("/a")


def test_a_missing_client_and_what_is_no_path_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="Hadoop's bin folder on the PATH"):
        swimpool.hdfs_hosts("/a")
    with pytest.raises(ValueError, match="takes a path"):
        swimpool.hdfs_hosts("")
    with pytest.raises(TypeError, match="takes one path"):
        swimpool.hdfs_hosts(["/a", "/b"])


def test_a_client_that_hangs_is_reported_and_ended_with_its_child(client, monkeypatch, capsys):
    monkeypatch.setattr(hdfs_client, "SLOW_S", 0.05)
    monkeypatch.setattr(hdfs_client, "PATIENCE_S", 0.5)
    client(err="Retrying connect to server: hub", then="sleep 60 & echo $! >child; wait")
    with pytest.raises(TimeoutError, match=r"no answer for 0\.5 s.*Retrying connect"):
        swimpool.hdfs_hosts("/a")
    assert "waiting for the NameNode's answer to `hdfs fsck /a " in capsys.readouterr().err

    def has_ended():
        try:
            return psutil.Process(int(Path("child").read_text())).status() == "zombie"
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended)
