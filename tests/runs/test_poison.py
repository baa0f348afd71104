"""Calls, hosts and scripts that are themselves the fault."""

import re

import pytest

from tests.farm import wait_for


def test_a_crashing_call_is_tried_on_other_peers_and_then_named(farm):
    farm.write("""
    import ctypes

    def f(x):
        note(x)
        return ctypes.string_at(0) if x == "bad" else x

    with swimpool.Pool() as pool:
        hold("go")
        bad, good = pool.submit(f, "bad"), pool.submit(f, "good")
        print(type(bad.exception()).__name__, bad.exception())
        print(good.result(), pool.submit(f, "later").result())
    """)
    peers = farm.start_many(3)
    farm.open("go")
    output = farm.finish()
    assert re.match(r"WorkerLost f\('bad'\) crashed its worker 3 times, on \S+ .*SIGSEGV", output)
    assert re.search(r'sweep.py", line \d+ in f', output)
    assert output.endswith("good later\n")
    assert sorted(n.element for n in farm.notes() if n.what == "bad") == sorted(
        p.pid for p in peers
    )


@pytest.mark.slow
def test_a_call_that_kills_its_element_is_found_after_the_healthy_ones_are_done(farm):
    farm.write("""
    def f(x):
        note(x)
        if x == 7:
            os.killpg(0, signal.SIGKILL)
        return x

    with swimpool.Pool() as pool:
        futures = [pool.submit(f, x) for x in range(30)]
        print(sum(future.result() for future in futures if not future.exception()))
        print(futures[7].exception())
    """)
    while farm.start().wait():
        assert len(farm.elements) < 14
    total, reason = farm.finish(farm.elements[-1:]).splitlines()
    assert int(total) == sum(range(30)) - 7
    assert reason.startswith("f(7) was running on 8 peers when they vanished")
    assert [note.what for note in farm.notes()][-6:] == ["7"] * 6


def test_a_peer_that_cannot_import_a_module_is_benched_and_others_take_its_calls(farm):
    # Under site-packages it counts as installed, so its source is not shipped.
    farm.write("def double(x): return 2 * x", "site-packages/rare.py", prelude="")
    farm.write("""
    def f(x):
        note(x)
        hold("go")
        return double(x)

    with swimpool.Pool() as pool:
        from rare import double
        print(sum(pool.map(f, range(400))))
    """)
    farm.write(
        """
        import sys
        class Broken:
            def find_spec(self, name, *_):
                if name == "rare":
                    raise ImportError("librare.so: cannot open shared object file")
        sys.meta_path.insert(0, Broken())
        """,
        "broken/sitecustomize.py",
        prelude="",
    )
    seed = farm.start(PYTHONPATH=farm.folder / "site-packages").joined()
    lacking = farm.start(PYTHONPATH=farm.folder / "broken").joined()
    lacking.says("librare.so")
    seed.says("cannot load")
    farm.open("go")
    assert farm.finish() == f"{2 * sum(range(400))}\n"
    assert {note.element for note in farm.notes()} == {seed.pid}
    assert set(farm.runs().values()) == {1}
    assert lacking.err.count("ImportError: librare.so") == 1


def test_a_benched_seed_passes_its_calls_to_a_peer_that_comes_later(farm):
    farm.write("""
    def need_gpu():
        if "GPU" not in os.environ:
            raise RuntimeError("no GPU here")

    print(list(swimpool.Pool(initializer=need_gpu).map(abs, [-1, -2, -3])))
    """)
    seed = farm.start().says("no live peer can load abs")
    farm.start(GPU=1)
    assert farm.finish() == seed.out == "[1, 2, 3]\n"


def test_a_function_that_no_peer_can_load_fails_with_the_reason(farm):
    farm.write("swimpool.Pool(initializer=lambda: 1 / 0).submit(abs, 1).result()")
    seed = farm.start()
    assert seed.wait() == 1
    assert "ZeroDivisionError" in seed.err
    assert "BrokenExecutor" in seed.err.splitlines()[-1]


BAD_ARGUMENT = """
import importlib

class Rare:
    def __reduce__(self):
        return importlib.import_module, ("rare",)

def f(x):
    note(x)
    time.sleep(0.01)

with swimpool.Pool(1) as pool:
    items = [Rare() if at == 3 else [at] for at in range(20)]
    results = pool.options(errors="return").map(f, items)
    print({at: str(result) for at, result in enumerate(results) if result})
"""


@pytest.mark.parametrize("shared", [True, False])
def test_an_argument_that_cannot_be_loaded_fails_only_its_own_call(farm, shared):
    farm.write(BAD_ARGUMENT)
    seed = farm.start(SWIMPOOL_RUN=farm.run if shared else None)
    assert seed.wait() == 0
    assert seed.out == """{3: "No module named 'rare'"}\n"""
    assert list(farm.runs().values()) == [1] * 19


def test_an_argument_that_cannot_be_loaded_goes_to_a_later_peer_that_can(farm):
    farm.write("", "site-packages/rare.py", prelude="")
    farm.write(BAD_ARGUMENT)
    farm.start().says("no live peer can load the arguments of some calls of f")
    farm.wait_for_notes(19)
    farm.start(PYTHONPATH=farm.folder / "site-packages")
    assert farm.finish() == "{}\n"


def test_of_a_call_that_prints_without_end_the_head_and_tail_are_kept(farm):
    farm.write("""
    def chatter():
        print("the first line")
        for _ in range(400):
            print(("x" * 999 + "\\n") * 100, end="")
        print("the last line")

    swimpool.Pool().submit(chatter).result()
    """)
    peer = farm.start()
    assert farm.finish() == peer.out == ""
    assert len(peer.err) < 9 << 20
    assert re.search(r"the first line\n.*left out [\d,]+ bytes.*the last line\n", peer.err, re.S)


def test_a_script_that_dies_at_one_point_under_five_seeds_fails_the_run(farm):
    farm.write("""
    with swimpool.Pool() as pool:
        note(pool.submit(abs, -1).result())
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    while farm.start().wait():
        assert len(farm.elements) < 7
    assert len(farm.notes()) == 5
    assert "has failed: the script died at the same point under 5 seeds" in farm.elements[-1].err
    wait_for(lambda: not any(element.processes() for element in farm.elements))
    assert not (farm.run / "stdout").exists()
