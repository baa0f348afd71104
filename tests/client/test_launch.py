"""`pool.launch`, `work_here=False` and `swimpool join`, from scripts."""

import json
import signal
import sys

import pytest

import swimpool
from swimpool.launchers.joiners import read_request
from swimpool.launchers.supply import share_out
from swimpool.stealing.resources import Size
from tests.client.kernel import processes_of
from tests.farm import wait_for

SWEEP = """
    def f(x):
        note(x)
        if x:
            hold("go")
        return x, os.path.exists("sweep.py")

    with swimpool.Pool(work_here=False) as pool:
        for line in sys.argv[1:]:
            exec(line)
        print(list(pool.map(f, range(6))))
"""
ANSWER = f"{[(x, True) for x in range(6)]}\n"


def status(farm):
    command = farm.command("status", "--json", farm.run)
    command.wait()
    return json.loads(command.out)


@pytest.mark.slow
def test_calls_wait_for_a_peer_that_joins_by_hand_from_any_folder(farm):
    farm.write(SWEEP)
    client = farm.start().says("waiting with 6 calls, since no peer is there: nothing is queued")
    assert "no peer has workers" in status(farm)["waiting"][0]
    farm.open("go")
    peer = farm.command("join", farm.run, cwd="/")
    assert farm.finish([client, peer]) == ANSWER
    assert {note.element for note in farm.notes()} == {peer.pid}
    late = farm.command("join", farm.run)
    assert (late.wait(), "has finished already" in late.err) == (0, True)
    assert farm.finish([farm.start()]) == ANSWER  # a client is never a late element
    assert len(farm.notes()) == 6


def test_a_peer_that_starts_when_the_client_has_died_makes_its_calls(farm):
    farm.write(SWEEP)
    client = farm.start().says("the run is in")
    wait_for(lambda: farm.ledger().pending_calls == 6)
    client.kill()
    peer = farm.command("join", farm.run, SWIMPOOL_MAX_WORKERS=1)
    farm.wait_for_notes(2)
    wait_for(lambda: "its script has gone" in status(farm)["note"])
    farm.open("go")
    farm.wait_for_notes(6)
    farm.write(SWEEP.replace("print(", "print('edited', "))
    assert farm.finish([farm.start(), peer]) == f"edited {ANSWER}"
    assert set(farm.runs().values()) == {1}


def test_a_joined_peer_hands_its_calls_back_at_a_warning(farm):
    farm.write(SWEEP)
    client = farm.start().says("the run is in")
    first = farm.command("join", farm.run, SWIMPOOL_MAX_WORKERS=1)
    farm.wait_for_notes(2)
    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    farm.open("go")
    assert farm.finish([client, farm.command("join", farm.run)]) == ANSWER
    assert farm.runs()["0"] == 1


def test_join_names_what_is_wrong(farm):
    missing = farm.command("join", "typo")
    assert (missing.wait(), "there is no run at" in missing.err) == (2, True)
    secretless = farm.command("join", "mdns://sweep")
    assert (secretless.wait(), "SWIMPOOL_SECRET" in secretless.err) == (2, True)


def test_keep_starts_peers_only_for_waiting_calls_and_they_leave_when_idle(farm):
    farm.write("""
        with swimpool.Pool(work_here=False, idle_timeout=1) as pool:
            pool.launch(keep=2, on="local", cpus=1)
            for gate, calls in (("first", 1), ("second", 9)):
                note(gate, "gates")
                hold(gate)
                list(pool.map(lambda x: (note(gate), hold(f"{gate}-ends")), range(calls)))
    """)
    client = farm.start()
    farm.wait_for_notes(1, "gates")
    assert not list(farm.run.glob("logs/*"))
    farm.open("first"), farm.open("first-ends")
    farm.wait_for_notes(2, "gates")
    wait_for(lambda: len(processes_of(farm.folder)) == 2, "the idle peer to leave")
    farm.open("second")
    farm.wait_for_notes(3)
    farm.open("second-ends")
    farm.finish([client])
    assert len({note.element for note in farm.notes() if note.what == "second"}) == 2
    assert len(list(farm.run.glob("logs/*"))) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [("setup='exit 3'", " (swimpool: the shell ended during --setup"), ("", ", and their logs")],
    ids=["they cannot start", "the calls do not fit"],
)
def test_useless_elements_are_not_submitted_for_ever(farm, options, cause):
    farm.write(f"""
        with swimpool.Pool(work_here=False, idle_timeout=0.1) as pool:
            pool.launch(keep=1, on="local", {options})
            pool.options(gpus=999).submit(abs, 1).result()
    """)
    client = farm.start().says("no more go to local")
    assert f"have ended without working{cause}" in client.err
    assert client.err.count("submitted 1 element") == 3


def test_a_peer_with_another_version_of_a_package_uses_its_own_and_says_so(farm):
    for version in ("1.0", "2.0"):
        folder = farm.folder / version / "site-packages"
        (folder / f"physics-{version}.dist-info").mkdir(parents=True)
        (folder / "physics.py").write_text(f"VERSION = {version!r}")
    farm.write("""
        import physics

        with swimpool.Pool(work_here=False) as pool:
            print(pool.submit(lambda: physics.VERSION).result())
    """)
    client = farm.start(PYTHONPATH=farm.folder / "1.0/site-packages").says("the run is in")
    peer = farm.command("join", farm.run, PYTHONPATH=farm.folder / "2.0/site-packages")
    assert farm.finish([client, peer]) == "2.0\n"
    assert "use physics-2.0, but the script has physics-1.0" in client.err


def test_a_client_with_no_run_gets_the_same_folder_each_time(farm):
    farm.write(SWEEP)
    farm.open("go")
    for _ in range(2):
        client = farm.spawn(sys.executable, "sweep.py", "pool.launch(keep=1, on='local')")
        assert (client.wait(), client.out) == (0, ANSWER)
    assert "reused 6 results" in client.err
    assert len(farm.notes()) == 6


def test_a_private_pool_has_no_other_peers():
    with pytest.raises(ValueError, match="needs a shared run"):
        swimpool.Pool(run=False, work_here=False)
    with swimpool.Pool(1) as pool, pytest.raises(RuntimeError, match="run="):
        pool.launch(2)


@pytest.mark.parametrize(
    ("n", "options", "complaint"),
    [
        (None, {"on": "local"}, "say how many"),
        (0, {"on": "local"}, "n must be from 1"),
        (2.5, {"on": "local"}, "whole number"),
        (2, {"options": "-x"}, "no option 'options'"),
        (2, {"on": "slurm", "time": 7200}, "time must be text"),
        (2, {"on": "slurm", "memory": "4"}, "not a size"),
        (2, {"on": "slurm", "hosts": ["a"]}, "need hosts"),
        (2, {"tunnel": True}, "need hosts"),
        (2, {"hosts": []}, "need hosts"),
        (2, {"hosts": ["-oProxyCommand=x"]}, "is not a host"),
        (2, {"hosts": [1]}, "list of texts"),
        (2, {"on": "slurm", "keep": 2, "at_once": 1}, "Leave out at_once"),
        (2, {"on": "slurm", "setup": "if"}, "not a shell command"),
    ],
)
def test_a_bad_request_names_its_fault(n, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        read_request(n, options)


def test_waiting_calls_count_for_the_smallest_kind_that_has_room_for_them():
    class Kind:
        def __init__(self, **options):
            self.request = read_request(None, {"on": "slurm", "keep": 99, **options})

    small, large, gpu = Kind(cpus=4, memory="4G"), Kind(cpus=4, memory="64G"), Kind(gpus=1)
    backlog = {Size(): 10, Size(memory_bytes=32 << 30): 5, Size(gpus=1): 2, Size(cpus=8): 7}
    assert share_out(backlog, [gpu, large, small]) == {small: 3, large: 3, gpu: 2}
    assert share_out({Size(): 3}, [gpu]) == {gpu: 3}
