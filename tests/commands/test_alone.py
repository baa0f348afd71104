"""`swimpool sh` on a laptop."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess

import psutil
import pytest

import swimpool
from swimpool.commands.running import MAX_STDOUT_BYTES
from swimpool.errors import failure_of
from swimpool.stealing.ledger.entries import Outcome
from swimpool.views.calls import Index
from swimpool.views.runs import Run
from tests.cli.asking import SWIMPOOL
from tests.commands.lists import held, noted, ran, save, the_run, wait_for_start
from tests.farm import PATIENCE_S, wait_for


def run(folder, *arguments, stdin=b"", stdout=subprocess.PIPE):
    done = subprocess.run(
        [SWIMPOOL, *arguments],
        cwd=folder,
        input=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        timeout=PATIENCE_S,
    )
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stdout, done.stderr.decode(errors="replace")


def sh(farm, *flags, **streams):
    return run(farm.folder, "sh", "commands.txt", "-j2", *flags, **streams)


@pytest.mark.slow
def test_only_new_and_failed_commands_run_again(farm):
    flaky = noted("flaky", "echo partial; echo why >&2; echo so >&2; test -e fixed || exit 3")
    save(farm, noted("twin"), "# a comment", flaky, noted("twin"))
    status, out, err = sh(farm)
    assert (status, out) == (1, b"twin\npartial\ntwin\n")
    verdict = (
        f"swimpool: 1 of 3 commands failed:\n  line 3: {flaky}\n    exited with status 3: so\n"
    )
    assert err == f"why\nso\n{verdict}"
    assert "1 of 3 commands failed" in run(farm.folder, "status")[1].decode()
    assert "The end of its stderr:\n  why\n  so" in run(farm.folder, "failures")[1].decode()
    index = Index(Run(str(the_run(farm))))
    [failure] = [
        failure_of(job, start, result.outcome, index.body(result))
        for job in index.jobs()
        for start, _, result in index.pieces(job)
        if result.outcome is Outcome.RAISED
    ]
    assert (failure.status, failure.stdout, failure.stderr) == (3, b"partial\n", b"why\nso\n")

    (farm.folder / "fixed").touch()
    save(farm, noted("new"), flaky, *[noted("twin")] * 3)
    assert sh(farm, "--timeout", "1h")[:2] == (0, b"new\npartial\ntwin\ntwin\ntwin\n")
    assert ran(farm) == {"twin": 3, "flaky": 2, "new": 1}
    assert [call.args for call in swimpool.results(farm.run)][:2] == [(noted("new"),), (flaky,)]

    save(farm, noted("twin"), flaky, noted("twin"))
    assert sh(farm)[:2] == (0, b"twin\npartial\ntwin\n")
    assert (farm.run / "stdout").read_bytes() == b"twin\npartial\ntwin\n"
    assert ran(farm) == {"twin": 3, "flaky": 2, "new": 1}

    assert sh(farm, "--version", "2")[:2] == (0, b"twin\npartial\ntwin\n")
    assert ran(farm) == {"twin": 5, "flaky": 3, "new": 1}


def test_output_is_bytes_up_to_a_limit_and_flags_apply(farm):
    (farm.folder / "commands.txt").write_bytes(
        b"printf '\\0\\r\\n\xe9'\ncat\necho $OMP_NUM_THREADS\n(sleep 0.1; echo late) &\n"
        b"head -c %d /dev/zero; false\nyes\nsleep 60\n"
        % MAX_STDOUT_BYTES
        + b"test -e tried || { touch tried; echo first; exit 1; }; echo second\n"
    )
    status, out, err = sh(farm, "--timeout", "2", "--retries", "1", stdin=b"not for cat")
    assert status == 1
    assert out.replace(bytes(MAX_STDOUT_BYTES), b"<0>") == b"\0\r\n\xe91\nlate\n<0>second\n"
    assert "3 of 8 commands failed" in err
    assert "line 6: yes\n    printed more than 16 MiB" in err
    assert "more than its timeout of 2 s" in err


def test_it_prints_in_turn_stays_on_loopback_and_resumes_after_ctrl_c(farm):
    save(farm, noted("a"), held("b"), noted("c"))
    first = farm.command("sh", "commands.txt", "-j2", SWIMPOOL_BIND=None)
    wait_for_start(farm, "b", "c")
    wait_for(lambda: first.out == "a\n", "the first output")
    sockets = []
    for process in first.processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # the commands' `sleep`s come and go
            sockets += process.net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    the_run(farm)
    farm.wait_until_synced()
    first.signal(signal.SIGINT)
    assert first.wait() == 130
    assert first.err == "swimpool: interrupted. Run it again to go on.\n"
    wait_for(lambda: not first.processes(), "its commands to end")
    farm.open("go")
    assert sh(farm)[:2] == (0, b"a\nb\nc\n")
    assert ran(farm) == {"a": 1, "b": 2, "c": 1}


def test_invocations_take_turns_and_a_stopped_one_is_no_success(farm):
    save(farm, held("a"))
    first = farm.command("sh", "commands.txt")
    wait_for_start(farm, "a")
    save(farm, held("a"), held("b", "never"))
    second = farm.command("sh", "commands.txt").says("waiting for another swimpool sh")
    farm.open("go")
    assert (first.wait(), first.out) == (0, "a\n")
    wait_for(lambda: second.out == "a\n" and ran(farm) == {"a": 1, "b": 1}, "the second's turn")
    assert run(farm.folder, "stop")[0] == 0
    assert second.wait() == 5


@pytest.mark.parametrize("stream", [(), ("/dev/stdin",)])
def test_a_list_on_stdin_is_not_resumed_as_an_empty_one(farm, stream):
    assert run(farm.folder, "sh", *stream, stdin=b"false")[0] == 1
    status, _, err = run(farm.folder, "resume")
    assert status == 2 and "pipe the same list" in err
    status, out, _ = run(farm.folder, "status")
    assert status == 1 and b"1 of 1 commands failed" in out and b"resumes it" not in out


def test_an_element_with_an_empty_list_does_not_finish_an_earlier_run(farm):
    assert run(farm.folder, "sh", "--run", "run", stdin=b"false")[0] == 1
    launch = "launch", "--on", "local", "-n1", "--run", "run", "swimpool", "sh"
    status, _, err = run(farm.folder, *launch)
    assert status and "there are no commands in stdin" in err
    assert run(farm.folder, "status", "run")[0] == 1


def test_an_array_whose_file_is_now_empty_has_nothing_to_do(farm):
    (farm.folder / "list").write_text("true")
    assert run(farm.folder, "sh", "list")[0] == 0
    (farm.folder / "list").write_text("")
    assert farm.command("sh", "list", SLURM_ARRAY_JOB_ID=7, SLURM_ARRAY_TASK_ID=1).wait() == 0


@pytest.mark.slow
def test_a_list_on_stdin_shares_its_ledger_only_with_itself(farm):
    one, other = f"{noted('a')}\n", f"{noted('a')}\n{noted('b')}\n"
    assert run(farm.folder, "sh", stdin=one.encode()) == (0, b"a\n", "")
    assert run(farm.folder, "sh", "/dev/stdin", stdin=one.encode("utf-16"))[:2] == (0, b"a\n")
    assert ran(farm) == {"a": 1}
    assert run(farm.folder, "sh", "-", stdin=other.encode())[:2] == (0, b"a\nb\n")
    assert ran(farm) == {"a": 2, "b": 1}


@pytest.mark.slow
def test_a_command_belongs_to_its_folder_which_may_move(tmp_path):
    for name in ("a", "b"):
        (tmp_path / "top" / name).mkdir(parents=True)

    def printed(top, name):
        return run(tmp_path / top / name, "sh", "--run", "../ledger", stdin=b"pwd -P")[1]

    a, b = (os.fsencode(f"{tmp_path.resolve()}/top/{name}\n") for name in "ab")
    assert [printed("top", "a"), printed("top", "b")] == [a, b]
    shutil.move(tmp_path / "top", tmp_path / "moved")
    assert printed("moved", "a") == a


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_ends_it_and_loses_nothing(farm):
    save(farm, noted("a"), held("b"))
    with open("/dev/full", "wb") as full:
        status, _, err = sh(farm, stdout=full)
    assert status == 2
    assert "cannot write the output: No space left on device" in err
    reading, writing = os.pipe()
    os.close(reading)
    assert sh(farm, stdout=writing)[0] == 128 + signal.SIGPIPE
    os.close(writing)
    assert ran(farm)["a"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.txt"], "cannot read missing.txt: No such file"),
        (["."], "cannot read .: Is a directory"),
        (["commands.txt", "--timeout", "soon"], "'soon' is not a time limit"),
        (["commands.txt", "--memory", "4"], "'4' is not a size"),
        (["commands.txt", "--retries", "-1"], "retries must be from 0 to 100"),
        (["commands.txt", "--cpus", "60000"], "--cpus asks for 60000 for each command"),
        (["commands.txt", "--run", ""], "a run is named by a folder"),
        (["commands.txt", "--run", "commands.txt"], "commands.txt"),
    ],
)
def test_bad_input_is_named_and_nothing_runs(farm, arguments, message):
    save(farm, noted("a"))
    status, out, err = run(farm.folder, "sh", *arguments)
    assert (status, out) == (2, b"")
    assert message in err
    assert not ran(farm)
    assert not (farm.folder / ".swimpool").exists()


def test_what_released_ledgers_hold_by_name_is_still_there():
    lines = [(1, "true")]
    work = pickle.loads(b"cswimpool.commands.driver\nWork\n.")(lines, None, b"key")
    assert vars(work) == {"lines": lines, "folder": None, "key": b"key"}
    failed = pickle.loads(b"cswimpool.commands.running\nCommandFailed\n.")
    with pytest.raises(failed, match="exited with status 3"):
        pickle.loads(b"cswimpool.commands.running\nsh\n.")(None, "exit 3")
