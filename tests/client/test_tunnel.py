"""Peers that the client reaches only by ssh: on real firewalled hosts, and with a stand-in ssh."""

import os
import sys
from pathlib import Path

import psutil
import pytest

import swimpool
from tests.client.kernel import processes_of
from tests.clusters.hosts import sh
from tests.farm import Farm, wait_for
from tests.rigs.harness import in_rig

# It greets as logins do, and runs the shell in a folder and an environment of that host's own.
SSH = """#!/bin/bash
host=${@: -2:1}
[ -d "$TEST_FOLDER/$host" ] || { echo "ssh: Could not resolve hostname $host" >&2; exit 255; }
cd "$TEST_FOLDER/$host" && echo "Welcome to $host"
exec env -i TEST_FOLDER="$TEST_FOLDER" SWIMPOOL_BIND=127.0.0.1 PATH="$PATH" HOST=$host /bin/sh
"""
SWEEP = """
    os.environ["SET_ABOVE"] = "above"

    def f(x):
        note(x)
        print("printed", x)
        if x >= 2:
            hold("go")
        return x * x, os.environ["SET_ABOVE"]

    with swimpool.Pool(run="run", work_here=False) as pool:
        pool.launch(hosts=["lab1", "lab2"], tunnel=True, cpus=1)
        for line in sys.argv[1:]:
            exec(line)
        print(list(pool.map(f, range(12))))
"""
ANSWER = f"{[(x * x, 'above') for x in range(12)]}\n"


@pytest.fixture
def labs(farm, monkeypatch):
    for name in ("bin", "lab1", "lab2"):
        (farm.folder / name).mkdir()
    farm.write(SSH, "bin/ssh", prelude="").chmod(0o755)
    folders = farm.folder / "bin", Path(sys.executable).parent, os.environ["PATH"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    return farm


def only_these_are_left(folder, count=0):
    wait_for(lambda: len(processes_of(folder)) <= count, "the peers to leave")


def test_the_peers_finish_a_killed_clients_calls_and_hand_them_to_the_next(labs):
    labs.write(SWEEP)
    first = labs.spawn(sys.executable, "sweep.py")
    first.says("printed")
    wait_for(lambda: len({note.element for note in labs.notes()}) == 2, "both peers to work")
    first.kill()
    labs.open("go")
    labs.wait_for_notes(12)
    second = labs.spawn(sys.executable, "sweep.py")
    assert labs.finish([second]) == ANSWER
    assert set(labs.runs().values()) == {1}
    only_these_are_left(labs.folder)


def test_peers_behind_tunnels_share_the_work_with_others_that_they_cannot_reach(labs):
    labs.write(SWEEP)
    client = labs.spawn(sys.executable, "sweep.py", "pool.launch(1, on='local', cpus=1)")
    wait_for(lambda: len({note.element for note in labs.notes()}) == 3, "a steal across zones")
    labs.open("go")
    assert labs.finish([client]) == ANSWER
    assert set(labs.runs().values()) == {1}
    assert "is lost" not in client.err


@pytest.mark.slow
def test_a_peer_that_has_left_when_idle_is_started_again_for_new_calls(labs):
    labs.write("""
        with swimpool.Pool(run="run", work_here=False, idle_timeout=0.5) as pool:
            pool.launch(hosts="lab1, nowhere", tunnel=True, setup="export A=1", wrapper="env B=2")
            for gate in ("first", "second"):
                note(pool.submit(lambda: [os.environ[x] for x in ("HOST", "A", "B")]).result())
                hold(gate)
    """)
    client = labs.spawn(sys.executable, "sweep.py")
    labs.wait_for_notes(1)
    only_these_are_left(labs.folder, 2)
    labs.open("first"), labs.open("second")
    labs.finish([client])
    assert labs.runs() == {"['lab1', '1', '2']": 2}
    assert "without nowhere: ssh: Could not resolve hostname nowhere" in client.err


def test_a_tunnel_that_cannot_be_opened_says_why(labs):
    (labs.folder / "other-python").write_text(
        "#!/bin/sh\necho 'swimpool tunnel to Python 2.7'; cat"
    )
    (labs.folder / "other-python").chmod(0o755)
    labs.write("""
        pool = swimpool.Pool(run="run", work_here=False)
        for options in (
            {"hosts": "nowhere"},
            {"python": "/no/python"},
            {"python": os.path.abspath("other-python")},
            {"setup": "false"},
            {"wrapper": "false"},
            {"hosts": "lab1 192.0.2.1"},
        ):
            try:
                pool.launch(**{"hosts": "lab1"} | options, tunnel=True)
            except OSError as error:
                print(*str(error).splitlines())
    """)
    lines = labs.finish([labs.spawn(sys.executable, "sweep.py")]).splitlines()
    causes = "resolve hostname", "/no/python", "has Python 2.7", "false failed", "no Python", "BIND"
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 6


@in_rig("hosts", "jump")
def test_a_script_runs_behind_a_jump_host_and_survives_the_loss_of_the_tunnel_and_a_host(farm):
    laptop = Farm(Path(os.environ["RIG_PRIVATE"]))
    (laptop.folder / "factor.txt").write_text("7")
    model = """
        import os, socket, time
        FACTOR = int(open(os.path.join(os.path.dirname(__file__), "factor.txt")).read())

        def f(x, gates):
            print("begins", x)
            while not os.path.exists(f"{gates}/{x // 10}.gate"):
                time.sleep(0.02)
            return FACTOR * x, socket.gethostname(), os.path.exists(__file__)
    """
    laptop.write(model, "model.py", prelude="")
    laptop.write(f"""
        import model

        with swimpool.Pool(run="run", work_here=False) as pool:
            pool.launch(hosts=["node2", "node3"], tunnel=True, option="-J node1", cpus=1)
            for batch in range(3):
                xs = range(10 * batch, 10 * batch + 10)
                for result in pool.map(model.f, xs, [{str(farm.folder)!r}] * 10):
                    print(*result)
    """)
    try:
        client = laptop.spawn(sys.executable, "sweep.py")

        def both_work_on(batch):
            def begun():
                lines = (line.split() for line in client.err.splitlines() if "] begins" in line)
                return {words[2] for words in lines if int(words[-1]) // 10 == batch}

            wait_for(lambda: begun() == {"node2", "node3"}, f"both hosts to begin batch {batch}")

        both_work_on(0)
        (peer,) = psutil.Process(client.pid).children()
        for ssh in peer.children():
            ssh.kill()
        client.says("was dropped, and is opened again")
        farm.open("0")
        both_work_on(1)
        sh("net-split", 3)
        client.says("is lost")
        farm.open("1"), farm.open("2")
        rows = [line.split() for line in laptop.finish([client]).splitlines()]
    finally:
        laptop.clean_up()
    assert [int(value) for value, _, _ in rows] == [7 * x for x in range(30)]
    assert {host for _, host, _ in rows[:10]} == {"node2", "node3"}
    assert {host for _, host, _ in rows[10:]} == {"node2"}
    assert {sees_file for _, _, sees_file in rows} == {"False"}
    assert len(list(swimpool.results(laptop.run))) == 30
