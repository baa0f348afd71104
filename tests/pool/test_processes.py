"""However a script ends, no process of it is left, not even one that a call started."""

import os
import signal

import pytest

import swimpool
from tests.farm import wait_for

SCRIPT = """
    import subprocess

    def f(_):
        # The first becomes an orphan. Both ignore Ctrl-C.
        subprocess.run(["sh", "-c", "trap '' INT; sleep 600 &"])
        child = ["sh", "-c", "trap '' INT; echo; exec sleep 600"]
        subprocess.Popen(child, stdout=subprocess.PIPE).stdout.read(1)
        note("in")
        hold("go")

    with swimpool.Pool() as pool:
        list(pool.map(f, range(2)))
"""


@pytest.fixture(params=["private", "shared"])
def script(request, farm):
    farm.write(SCRIPT)
    script = farm.start(SWIMPOOL_RUN=farm.run if request.param == "shared" else None)
    farm.wait_for_notes(1)
    assert len(script.processes()) == 5
    return script


def test_a_normal_end(farm, script):
    farm.open("go")
    assert script.wait() == 0
    wait_for(lambda: not script.processes())


def test_ctrl_c(script):
    script.signal(signal.SIGINT)
    assert script.wait() == -signal.SIGINT
    assert script.err.count("Traceback") == 1
    wait_for(lambda: not script.processes())


def test_sigkill_of_the_script_alone(script):
    script.process.kill()
    wait_for(lambda: not script.processes())
    assert "Traceback" not in script.err


def test_a_first_worker_that_dies_before_its_peer_has_loaded_is_replaced(farm):
    farm.write(
        """
        import os
        if os.environ.get("_SWIMPOOL_WORKER", "").endswith(".1"):
            open("died", "w").close()
            os._exit(3)
        """,
        "sitecustomize.py",
        prelude="",
    )
    farm.write("with swimpool.Pool(1) as pool:\n    print(pool.submit(abs, -7).result())")
    script = farm.start(SWIMPOOL_RUN=None, PYTHONPATH=farm.folder)
    assert (script.wait(), script.out) == (0, "7\n")
    assert (farm.folder / "died").exists()


def test_a_worker_is_replaced_after_max_tasks_per_child_calls():
    with swimpool.Pool(2, max_tasks_per_child=4) as pool:
        pids = list(pool.options(retries=1).map(lambda _: os.getpid(), range(18)))
    assert max(map(pids.count, pids)) == 4
