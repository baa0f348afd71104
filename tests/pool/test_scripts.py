"""Whole scripts with private pools."""

import signal
import sys

from tests.farm import wait_for

OWN_CODE = """
    import dataclasses, functools

    @dataclasses.dataclass
    class Point:
        x: int

    class Refused(Exception):
        pass

    @functools.cache
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    def f(point):
        if point.x < 0:
            raise Refused(point)
        return Point(fib(point.x) * SCALE)

    pool = swimpool.Pool(1)
    for SCALE in (1, 2):
        print(list(pool.map(f, [Point(10)])) == [Point(55 * SCALE)])

    print(type(pool.submit(f, Point(-1)).exception()) is Refused)
    def f(point):
        return "redefined"

    print(pool.submit(f, None).result())
"""


def start(farm, text):
    return farm.spawn(sys.executable, farm.write(text))


def output(script):
    assert (script.wait(), script.err) == (0, "")
    return script.out.split()


def test_a_script_needs_no_main_guard_for_its_own_code(farm):
    script = start(farm, '\n    print("top")' + OWN_CODE)
    assert output(script) == ["top", "True", "True", "True", "redefined"]


def test_code_typed_at_a_prompt_works_and_is_private_even_in_an_array(farm):
    farm.write(OWN_CODE, "typed.txt")
    array = {"SLURM_JOB_ID": 8, "SLURM_ARRAY_JOB_ID": 7, "SLURM_ARRAY_TASK_ID": 1}
    prompt = farm.spawn("sh", "-c", 'exec "$0" -qi < typed.txt', sys.executable, **array)
    assert prompt.wait() == 0
    assert prompt.out.split() == ["True", "True", "True", "redefined"]
    assert not (farm.folder / ".swimpool").exists()


def test_an_initializer_sets_globals_once_in_each_worker(farm):
    text = """
        model = None

        def load(name):
            global model
            model = [name]
            note("load")

        def f(x):
            model.append(x)
            return len(model)

        with swimpool.Pool(1, initializer=load, initargs=["m"]) as pool:
            print(*pool.map(f, "ab"), pool.submit(lambda: "".join(model)).result(), model)
    """
    assert output(start(farm, text)) == ["2", "3", "mab", "None"]
    assert farm.runs() == {"load": 1}


def test_a_script_ends_only_after_its_pending_calls(farm):
    text = """
        import atexit
        pool = swimpool.Pool(1)
        atexit.register(note, "exiting")
        pool.submit(hold, "go")
        pool.submit(abs, -7).add_done_callback(lambda future: print(future.result()))
        pool.map(note, "ab")
        del pool
    """
    script = start(farm, text)
    farm.wait_for_notes(1)
    farm.open("go")
    assert output(script) == ["7"]
    assert farm.runs() == {"exiting": 1, "a": 1, "b": 1}


def test_an_error_in_the_block_says_what_it_waits_for(farm):
    text = """
        with swimpool.Pool(1) as pool:
            pool.submit(hold, "go")
            raise KeyError("oops")
    """
    script = start(farm, text).says("KeyError is raised once the pool's other calls have ended")
    farm.open("go")
    assert script.wait() == 1
    assert script.err.endswith("KeyError: 'oops'\n")


def test_a_forked_child_makes_its_own_pool_and_leaves_the_parents_alone(farm):
    text = """
        import warnings
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        with swimpool.Pool(1) as pool:
            pending = pool.submit(lambda: hold("go") or "parent")
            if not (pid := os.fork()):
                try:
                    pool.submit(abs, 0)
                except RuntimeError as error:
                    print("forked child" in str(error))
                print(swimpool.Pool(1).submit(str, "child").result())
                sys.exit()
            print(os.waitpid(pid, 0)[1])
            open("go.gate", "w").close()
            print(pending.result())
    """
    assert output(start(farm, text)) == ["True", "child", "0", "parent"]


def test_a_script_may_make_sigpipe_fatal(farm):
    text = """
        import psutil
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with swimpool.Pool(1) as pool:
            (peer,) = psutil.Process().children()
            peer.suspend()
            futures = [pool.submit(len, os.urandom(1 << 20)) for _ in range(8)]
            peer.kill()
        print(*{type(future.exception()).__name__ for future in futures})
    """
    assert output(start(farm, text)) == ["BrokenExecutor"]


def test_a_private_run_opens_no_port_and_leaves_no_file(farm):
    text = """
        with swimpool.Pool(1) as pool:
            pool.submit(lambda: note("in") or hold("go")).result()
    """
    empty = farm.folder / "empty"
    empty.mkdir()
    script = farm.spawn(sys.executable, farm.write(text), cwd=empty, TMPDIR=empty, HOME=empty)
    farm.wait_for_notes(1)
    assert [process.net_connections("inet") for process in script.processes()] == [[]] * 3
    farm.open("go")
    assert output(script) == []
    assert list(empty.iterdir()) == []


def test_a_pool_outlives_a_ctrl_c_that_the_script_catches(farm):
    text = """
        pool = swimpool.Pool(1)
        future = pool.submit(lambda: note("in") or hold("go") or "finished")
        try:
            note("trying")
            hold("never")
        except KeyboardInterrupt:
            note("caught")
        print(future.result())
    """
    script = start(farm, text)
    farm.wait_for_notes(2)
    script.signal(signal.SIGINT)
    wait_for(lambda: "caught" in farm.runs())
    farm.open("go")
    assert output(script) == ["finished"]
    assert farm.runs()["in"] == 1
