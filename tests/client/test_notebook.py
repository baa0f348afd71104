"""Pools in a real Jupyter kernel, with their peers on this machine."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.client.kernel import processes_of
from tests.farm import wait_for
from tests.test_examples import EXAMPLES

pytestmark = pytest.mark.slow

OPEN = """
pool = swimpool.Pool(run="run", work_here=False)
pool.launch(1, on="local", cpus=2)
"""
# The first four calls end at once, and the rest wait for the gate.
SLOW = """
def slow(x):
    note(x)
    if x >= 4:
        hold("go")
    return x * x
"""
BELOW = "os.environ['BELOW'] = 'b'\n"
MAP = "list(pool.map(slow, range(20)))"
SQUARES = [x * x for x in range(20)]


def edit(path, text):
    """%autoreload goes by the file's time."""
    before = path.stat().st_mtime if path.exists() else 0
    path.write_text(text)
    os.utime(path, (max(before + 2, path.stat().st_mtime),) * 2)


def begin_map(kernel, farm):
    cell = kernel.start(MAP)
    kernel.wait(lambda: any(d["text/plain"].startswith("4/20") for d in cell.displays), "a bar")
    farm.wait_for_notes(6)
    return cell


@pytest.mark.parametrize("pool", ["run=False", "run='run'", "run='run', work_here=False"], ids=str)
def test_a_notebook_gets_what_it_would_compute_itself(kernel, farm, pool):
    model, lazy = farm.folder / "model.py", farm.folder / "lazy.py"
    edit(model, "def f(x): return 2 * x")
    edit(lazy, "K = 1")
    opened = kernel.run(
        f"%load_ext autoreload\n%autoreload 2\nimport model\npool = swimpool.Pool(1, {pool})"
    )
    assert "warning" not in opened.text
    if "work_here" in pool:
        kernel.run("pool.launch(1, on='local')")
    kernel.run("from model import f")
    both = "pool.submit(model.f, 1).result(), *pool.map(f, [1])"
    assert kernel.value(both) == (2, 2)
    edit(model, "def f(x): return 3 * x")
    assert kernel.value(both) == (3, 3)

    kernel.run("%autoreload 0")
    edit(model, "def f(x): return 4 * x")
    assert kernel.value(both) == (3, 3)  # as the kernel has it
    kernel.run("import importlib; importlib.reload(model)")
    assert kernel.value("pool.submit(model.f, 1).result()") == 4

    edit(model, "K = int(open('k.txt').read())\ndef g(): return K")
    for k in (5, 6):
        (farm.folder / "k.txt").write_text(str(k))
        assert kernel.value("importlib.reload(model); pool.submit(model.g).result()") == k

    for k in (1, 2):
        kernel.run(
            f"class Point:\n  def norm(self): return {k}\ndef g(p): return p, p.norm() * {k}"
        )
        assert kernel.value("p, n = pool.submit(g, Point()).result(); type(p) is Point, n") == (
            True,
            k * k,
        )

    kernel.run("def h():\n  import lazy\n  return lazy.K")
    assert kernel.value("pool.submit(h).result()") == 1
    if "run'" in pool:  # a private pool's worker keeps a module that the kernel has not imported
        edit(lazy, "K = 2")
        assert kernel.value("pool.submit(h).result()") == 2

    cell = kernel.start("list(pool.map(lambda x: (note(x), hold('never')), [1]))")
    farm.wait_for_notes(1)
    kernel.interrupt(cell)
    farm.open("never")
    assert kernel.value("list(pool.map(abs, [-1]))") == [1]
    assert (
        kernel.value(
            "with swimpool.Pool(1, run='other') as other: y = other.submit(f, 1)\ny.result()"
        )
        == 3
    )
    assert kernel.value("pool.submit(abs, -2).result()") == 2


def test_an_interrupted_map_is_taken_up_again_and_gives_way_to_other_work(kernel, farm):
    kernel.run(OPEN + SLOW)
    assert "the map's calls go on" in kernel.interrupt(begin_map(kernel, farm)).text
    kernel.interrupt(begin_map(kernel, farm))
    other = kernel.start("pool.submit(note, 'other').result(), 1")
    kernel.wait(lambda: farm.ledger().pending_calls == 3, "all but the running to be dropped")
    farm.open("go")
    kernel.finish(other)
    assert len(farm.notes()) == 7
    assert kernel.value(MAP) == SQUARES
    assert set(farm.runs().values()) == {1}
    kernel.restart()
    kernel.run(OPEN + SLOW)
    assert kernel.value(MAP) == SQUARES
    assert set(farm.runs().values()) == {1}


def test_an_interrupted_cell_of_submits_is_taken_up_again_but_only_once(kernel, farm):
    kernel.run(OPEN + SLOW)
    submits = "fs = [pool.submit(slow, x) for x in range(20)]; [f.result() for f in fs]"
    cell = kernel.start(submits)
    farm.wait_for_notes(6)
    kernel.interrupt(cell)
    kernel.run("pool")
    farm.open("go")
    assert kernel.value(submits) == SQUARES
    assert set(farm.runs().values()) == {1}
    assert kernel.value(submits) == SQUARES
    assert set(farm.runs().values()) == {2}


@pytest.mark.parametrize("by_sigkill", [False, True])
def test_the_work_goes_on_through_a_restart_and_the_cells_return_it(kernel, farm, by_sigkill):
    kernel.run(OPEN + SLOW)
    begin_map(kernel, farm)
    kernel.restart(now=by_sigkill)
    farm.open("go")
    farm.wait_for_notes(20)
    assert "1 such element on local already" in kernel.run(OPEN + SLOW).text
    cell = kernel.run(MAP)
    assert cell.value == SQUARES
    assert "are reused" in cell.text
    assert set(farm.runs().values()) == {1}
    assert len(list(farm.run.glob("logs/*"))) == 1


def test_after_a_restart_the_latest_results_count_and_failures_are_tried_again(kernel, farm):
    data = farm.folder / "data"
    read = "list(pool.options(errors='return').map(lambda x: open(x).read(), ['data', 'more']))"
    once = "pool.once(lambda: open('data').read())"
    kernel.run(OPEN)
    for text in ("old", "new"):
        data.write_text(text)
        assert kernel.value(once) == text
        assert kernel.value(f"{read}[0]") == text
    farm.wait_until_synced()
    kernel.restart()
    data.write_text("newest")
    (farm.folder / "more").write_text("mended")
    kernel.run(OPEN)
    assert kernel.value(once) == "new"
    assert kernel.value(read) == ["new", "mended"]
    assert kernel.value(read) == ["newest", "mended"]


def test_an_edit_after_a_restart_drops_the_old_calls_and_meets_fresh_workers(kernel, farm):
    kernel.run(OPEN + SLOW)
    used = kernel.value("list(pool.map(lambda _: os.getpid(), range(9)))")
    begin_map(kernel, farm)
    kernel.restart()
    assert "still at work on 16 calls" in kernel.run(OPEN).text
    cell = kernel.start("def slow(x): return os.getpid()\n" + MAP)
    kernel.wait(lambda: "dropped 14 calls of another version of slow" in cell.text)
    farm.open("go")
    assert set(kernel.finish(cell).value).isdisjoint(used)
    assert len(farm.notes()) == 6


def test_waiting_calls_and_the_pool_are_shown_and_its_shutdown_frees_the_peers(kernel, farm):
    kernel.run("pool = swimpool.Pool(run='<b>run', work_here=False)")
    cell = kernel.run("future = pool.submit(abs, -1)")
    kernel.wait(lambda: any("nothing is queued" in each["text/plain"] for each in cell.displays))
    assert "&lt;b&gt;run" in cell.displays[-1]["text/html"]
    kernel.run("pool.launch(2, on='local', cpus=1); future.result()")
    kernel.wait(lambda: cell.displays[-1]["text/plain"].startswith("1 call in"))
    kernel.wait(lambda: "2, with 2 workers" in kernel.run("pool").result["text/plain"])
    table = kernel.run("pool").result["text/html"]
    assert "1 done, 0 failed, 0 left" in table
    assert "&lt;b&gt;run" in table

    kernel.run("pool = swimpool.Pool(run='<b>run', work_here=False)")  # `Out` keeps the first
    kernel.run("pool.output('answer').write_text('1'); pool.shutdown()")
    assert (farm.folder / "<b>run/answer").read_text() == "1"
    wait_for(lambda: len(processes_of(farm.folder)) == 1, "all but the kernel to exit")
    assert "shut down" in kernel.run("pool").result["text/plain"]


def test_a_with_block_that_is_run_again_computes_anew(kernel, farm):
    for text in ("old", "new"):
        (farm.folder / "data").write_text(text)
        cell = kernel.run("""
            with swimpool.Pool(1, run="run", work_here=False) as pool:
                pool.launch(1, on="local")
                future = pool.submit(lambda: open("data").read())
            future.result()
        """)
        assert cell.value == text


def test_at_a_plain_prompt_the_latest_results_count_too(farm):
    def typed(*texts):
        lines = ["import swimpool", "pool = swimpool.Pool(1, run='run')"]
        for text in texts:
            lines += [f"_ = open('data', 'w').write({text!r})"]
            lines += ["print(*pool.map(lambda name: open(name).read(), ['data']))"]
        command, typing = [sys.executable, "-i"], "\n".join([*lines, ""])
        done = subprocess.run(
            command, cwd=farm.folder, input=typing, capture_output=True, text=True
        )
        return done.stdout.split()

    assert typed("1", "2") == ["1", "2"]
    assert typed("3", "4") == ["2", "4"]


def test_peers_keep_no_variable_that_the_notebook_has_dropped(kernel):
    read = "pool.submit(lambda: [os.environ.get(x) for x in ('ABOVE', 'BELOW')]).result()"
    kernel.run(f"os.environ['ABOVE'] = 'a'{OPEN.replace('pool.launch', BELOW + 'pool.launch')}")
    assert kernel.value(read) == ["a", "b"]
    assert kernel.value(f"del os.environ['BELOW']; {read}") == ["a", None]
    kernel.restart()
    kernel.run(OPEN)
    assert kernel.value(read) == [None, None]


def test_a_map_that_cannot_start_is_taken_up_with_other_options(kernel):
    kernel.run(OPEN)
    cell = kernel.start("list(pool.options(gpus=999).map(abs, [-1]))")
    kernel.wait(lambda: cell.displays)
    kernel.interrupt(cell)
    assert kernel.value("list(pool.map(abs, [-1]))") == [1]


def test_a_function_that_no_peer_could_load_is_tried_again_in_the_next_cell(kernel, farm):
    edit(farm.folder / "needy.py", "import os\nos.stat('installed')\ndef f(): return 1")
    (farm.folder / "installed").touch()
    kernel.run("import needy\nos.remove('installed')\npool = swimpool.Pool(1, run='run')")
    assert "installed" in kernel.finish(kernel.start("pool.submit(needy.f).result()")).error
    (farm.folder / "installed").touch()
    assert kernel.value("pool.submit(needy.f).result()") == 1


def test_a_run_that_is_stopped_raises_in_the_cell_and_can_be_opened_again(kernel, farm):
    kernel.run(OPEN + SLOW)
    cell = begin_map(kernel, farm)
    assert farm.command("stop", farm.run).wait() == 0
    assert "has ended" in kernel.finish(cell).error
    farm.open("go")
    kernel.run(OPEN)
    assert kernel.value(MAP) == SQUARES
    assert [farm.runs()[str(x)] for x in range(4)] == [1] * 4


def test_the_example_finds_the_percolation_threshold(kernel):
    cells = json.loads((EXAMPLES / "farm.ipynb").read_text())["cells"]
    texts = [kernel.run("".join(c["source"])).text for c in cells if c["cell_type"] == "code"]
    assert "warning" not in "".join(texts)
    assert float(re.search(r"density of (\S+) on", texts[-2])[1]) == pytest.approx(0.593, abs=0.01)
