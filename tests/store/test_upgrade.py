"""Runs that commit 2ceda15 wrote, which every release must read and resume. Never regenerate them.

Each was made with Python 3.11. Its credentials and its peers' addresses were deleted afterwards.

format1_sh          `swimpool sh -j 1 --run run commands.txt`
format1_joblib      `swimpool launch --on local -n 1 --cpus 1 --run run sweep.py 4`
format1_unfinished  `python sweep.py` as element 1 of Slurm's array 70, killed during `energy(6)`.
                    Its square roots are wrong: that release left the script's precision behind.
"""

import decimal
import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import swimpool
from tests.store.test_format1 import WRITTEN_BY, some

SAME_PYTHON = sys.version_info[:2] == WRITTEN_BY  # under another, every function counts as changed
LATE_ELEMENT = {"SLURM_JOB_ID": 72, "SLURM_ARRAY_JOB_ID": 70, "SLURM_ARRAY_TASK_ID": 2}
SH_STDOUT = "64 cells\nresidual 0.01\none\ntwo\none\ntwo\n"


def restore(farm, name):
    shutil.copytree(Path(__file__).with_name(f"format1_{name}"), farm.folder, dirs_exist_ok=True)
    for path in (farm.run, *farm.run.rglob("*")):  # git keeps no modes
        path.chmod(0o700 if path.is_dir() else 0o600)


def ask(farm, *words, status=0):
    command = farm.command(*words, "run")
    assert command.wait() == status
    assert not re.search("damaged|torn|warning", command.err)
    return command.out


def launch(farm, *arguments):
    command = farm.command("launch", "--on", "local", "-n", 1, "--run", "run", *arguments)
    assert command.wait() == 0
    assert not re.search("damaged|torn|warning", command.err)
    return (farm.run / "stdout").read_text()


def calls(farm):
    """Those that have run since the run was restored."""
    return Counter((farm.folder / "calls.log").read_text().splitlines())


def done_and_failed(farm):
    functions = json.loads(ask(farm, "report", "--json"))["functions"]
    return {each["name"]: (each["done"], each["failed"]) for each in functions}


def test_every_command_reads_a_run_of_shell_commands(farm):
    restore(farm, "sh")
    status = json.loads(ask(farm, "status", "--json", status=1))
    assert some(status, "state", "done", "failed", "left") == ["failed", 3, 1, 0]
    assert "1 of 4 commands failed" in ask(farm, "wait", status=1)
    assert ask(farm, "output") == SH_STDOUT
    first, *others = ask(farm, "results").splitlines()
    assert (first, len(others)) == (
        r"sh('echo mesh >> calls.log; echo 64 cells') = b'64 cells\n'",
        2,
    )
    [group] = json.loads(ask(farm, "failures", "--json"))["calls"]
    [case] = group["cases"]
    assert some(case, "host", "error") == ["node1", "CommandFailed: exited with status 3: diverged"]
    assert done_and_failed(farm) == {"sh": (3, 1)}


@pytest.mark.parametrize("as_array", [False, True])
def test_only_the_failed_command_runs_again(farm, as_array):
    restore(farm, "sh")
    (farm.folder / "mended").touch()
    if as_array:
        assert launch(farm, "--sh", "commands.txt") == SH_STDOUT
    else:
        again = farm.command("sh", "--run", "run", "commands.txt")
        assert (again.wait(), again.out) == (0, SH_STDOUT)
    assert calls(farm) == {"solve": 1}


def test_every_command_reads_a_run_of_joblib(farm):
    restore(farm, "joblib")
    status = json.loads(ask(farm, "status", "--json"))
    assert some(status, "state", "done", "failed", "left") == ["finished", 4, 0, 0]
    assert "4 done" in ask(farm, "wait")
    assert ask(farm, "output") == "[0, 1, 8, 27]\n"
    assert ask(farm, "results").splitlines() == [
        f"power({n}, exponent=3) = {n**3}" for n in range(4)
    ]
    assert json.loads(ask(farm, "failures", "--json"))["calls"] == []
    assert done_and_failed(farm) == {"power": (4, 0)}


def test_a_longer_joblib_sweep_computes_only_what_is_new(farm):
    restore(farm, "joblib")
    assert launch(farm, "sweep.py", 6) == "[0, 1, 8, 27, 64, 125]\n"
    assert calls(farm) == {f"power {n}": 1 for n in range(4 if SAME_PYTHON else 0, 6)}


def test_every_command_reads_an_unfinished_run(farm):
    restore(farm, "unfinished")
    status = json.loads(ask(farm, "status", "--json", status=4))
    assert some(status, "state", "done", "failed", "left") == ["incomplete", 9, 0, 8]
    assert ask(farm, "output").splitlines()[-1] == "volume 8 27"
    assert ask(farm, "results").splitlines()[-2:] == ["volume(3) = 27", "energy(5) = 75"]
    roots = [call.result for call in swimpool.results(farm.run) if call.function == "root"]
    assert roots == [decimal.Context(prec=28).sqrt(n) for n in (2, 3)]
    assert json.loads(ask(farm, "failures", "--json"))["calls"] == []
    assert done_and_failed(farm) == {"energy": (5, 0), "root": (2, 0), "volume": (2, 0)}
    ask(farm, "stop")
    assert "9 done" in ask(farm, "wait", status=5)


def serial_answer():
    lines = [["energy", 3]]
    for sizes in ([2, 3], [5, 6, 7]):
        lines.append(["energy", *(3 * n * n for n in sizes)])
        lines.append(["root", *(decimal.Context(prec=40).sqrt(n) for n in sizes)])
        lines.append(["volume", *(n**3 for n in sizes)])
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def test_a_new_launch_finishes_the_run_and_keeps_the_plain_functions_results(farm):
    restore(farm, "unfinished")
    assert launch(farm, "sweep.py") == serial_answer()
    energies = (6, 7) if SAME_PYTHON else (0, 1, 2, 3, 5, 6, 7)
    assert calls(farm) == {
        **{f"energy {n}": 1 for n in energies},
        **{f"{name} {n}": 1 for name in ("root", "volume") for n in (2, 3, 5, 6, 7)},
    }


def test_a_late_element_finishes_the_same_launch_unless_it_has_another_python(farm):
    restore(farm, "unfinished")
    late = farm.start(**LATE_ELEMENT)
    if not SAME_PYTHON:
        late.wait()
        assert "the run has Python 3.11" in late.err
        return
    assert farm.finish([late]) == serial_answer()
    [takeover] = json.loads(ask(farm, "report", "--json"))["takeovers"]
    assert takeover["term"] == 2
    energies = {call: count for call, count in calls(farm).items() if call.startswith("energy")}
    assert energies == {"energy 6": 1, "energy 7": 1}


@pytest.mark.slow
def test_a_run_of_the_first_release_keeps_its_keys_for_libraries_values(farm):
    """There, a sparse matrix counted with what it had cached. In a new run it does not."""
    restore(farm, "joblib")
    farm.write("""
        import scipy.sparse
        from swimpool.capture.capturer import key_of
        from swimpool.capture.code import Code
        with swimpool.Pool():
            matrix = scipy.sparse.csr_matrix(([1.0], [0], [0, 1]))
            before = key_of(len, (matrix,), {}, Code())
            matrix.has_sorted_indices
            print(key_of(len, (matrix,), {}, Code()) == before)
    """)
    assert launch(farm, "sweep.py") == launch(farm, "sweep.py") == "False\n"
    assert launch(farm, "--fresh", "sweep.py") == "True\n"
