"""`hdfs_hosts` with Hadoop's own client, NameNode and DataNodes. Each test starts a cluster."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import swimpool
from swimpool.script.hdfs import client as hdfs_client
from tests.rigs.harness import in_rig

pytestmark = in_rig("hosts", "hdfs", RIG_HOSTS=2)

ODD = ["a b", "é世", "100%20+&#?", "-delete", "x 5 bytes, 1 block(s)", "it's <dir>"]


def dfs(host, *words, data=b""):
    command = ["on-host", str(host), "hdfs", "dfs", *words]
    subprocess.run(command, input=data, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})


def put(host, folder, sizes):
    """Puts files at the same paths in HDFS as they have below a new folder."""
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(size))
    dfs(host, "-put", "-f", *folder.iterdir(), "/")


def test_hosts_are_ranked_by_the_bytes_that_they_hold(farm):
    first = {f"data/odd/{name}": 10 for name in ODD} | {"data/empty": 0, "user/root/-x/a": 1}
    put(1, farm.folder / "1", first | {"data/both": 2048, "data/line\nbreak": 9})
    put(2, farm.folder / "2", {"data/large": 5000})
    dfs(2, "-appendToFile", "-", "/data/both", data=bytes(3000))

    hosts = swimpool.hdfs_hosts("hdfs://hub:8020/data/")
    assert [hosts(f"/data/odd/{name}") for name in ODD] == [["node1"]] * len(ODD)
    assert hosts("/data/both") == ["node2", "node1"]
    assert hosts("large") == hosts("/data") == ["node2"]
    assert hosts("/data/odd/") == ["node1"]
    assert hosts("/data/empty") == []
    assert swimpool.hdfs_hosts("-x")("-x/a") == ["node1"]
    assert swimpool.hdfs_hosts("hdfs://hub:8020")("/data/large") == ["node2"]
    assert swimpool.hdfs_hosts(Path("hdfs://hub:8020/data/large"))("/data/large") == ["node2"]

    farm.write('print(swimpool.hdfs_hosts("/data/odd/é世")("/data/odd/é世"))')
    script = farm.spawn("python", "sweep.py", LC_ALL="C")
    assert (script.wait(), script.out) == (0, "['node1']\n")


def test_each_failure_is_named(monkeypatch, capfd):
    with pytest.raises(FileNotFoundError, match=r"no such path.*File does not exist: /nothing"):
        swimpool.hdfs_hosts("/nothing")
    with pytest.raises(OSError, match="HADOOP_CONF_DIR"):
        swimpool.hdfs_hosts("file:///tmp")
    with pytest.raises(ConnectionError, match="UnknownHostException: nowhere"):
        swimpool.hdfs_hosts("hdfs://nowhere/data")

    dfs(1, "-chmod", "700", "/")
    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="user=guest"):
        patch.setenv("HADOOP_USER_NAME", "guest")
        swimpool.hdfs_hosts("/")

    namenode = int(os.environ["RIG_NAMENODE"])
    os.kill(namenode, signal.SIGSTOP)
    with monkeypatch.context() as patch, pytest.raises(TimeoutError, match="NameNode runs"):
        patch.setattr(hdfs_client, "PATIENCE_S", hdfs_client.SLOW_S + 2)
        swimpool.hdfs_hosts("/")
    assert "waiting for the NameNode's answer to `hdfs fsck / " in capfd.readouterr().err
    assert not psutil.Process().children()

    os.kill(namenode, signal.SIGKILL)
    with pytest.raises(ConnectionError, match=r"NameNode cannot be reached.*hub:8020"):
        swimpool.hdfs_hosts("/")


def test_calls_run_where_their_files_are(farm):
    # Neither the names nor their order tell where a file is.
    homes = {f"data/run7/{n:02}": 1 + (n * 7 % 40 < 20) for n in range(40)}
    for host in (1, 2):
        put(host, farm.folder / str(host), {name: 100 for name in homes if homes[name] == host})
    farm.write("""
        def block():
            note("busy", "script")
            hold("go")

        def where(file):
            # The hosts keep step, since one that ran out of its own calls would take the other's.
            here = os.uname().nodename
            note(file, here)
            while begun("node1" if here == "node2" else "node2") < begun(here):
                time.sleep(0.02)
            return here

        def begun(host):
            with open(f"{host}.log", "a+") as log:
                log.seek(0)
                return len(log.readlines())

        with swimpool.Pool() as pool:
            busy = [pool.submit(block) for _ in range(2)]
            near = pool.options(prefer=swimpool.hdfs_hosts("/data/run7"))
            hosts = near.map(where, [f"/data/run7/{n:02}" for n in range(40)])
            pool.submit(abs, 0).cancel()  # which is answered after the peer has all the calls
            note("submitted", "script")
            print(*hosts)
    """)
    for host in (1, 2):
        farm.start(under=("on-host", host))
    farm.wait_for_notes(3, "script")
    farm.open("go")
    ran_on = farm.finish().split()
    at_home = sum(ran == f"node{home}" for ran, home in zip(ran_on, homes.values(), strict=True))
    print(f"{at_home} of 40 calls ran on the host of their file")
    assert at_home >= 36  # a peer may steal a call ahead of time
