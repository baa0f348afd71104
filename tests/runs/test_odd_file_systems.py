"""Stand-ins for file systems that are not to be had here, loaded below the product's own code."""

import errno
import os

import pytest

from tests.cli.asking import ask
from tests.cli.written import Written, member

SWEEP = """
def f(x):
    hold("go")
    return x * x

with swimpool.Pool() as pool:
    pool.output("answer.txt").write_text("42")
    print(sum(pool.map(f, range(4))))
"""

# The server gives new files the access point's user, whoever the client is.
EFS_ACCESS_POINT = """
import os
os.geteuid = os.getuid = lambda uid=os.getuid(): uid + 1
"""

# With sysCreateHardlinksAsSymlinks, `link` succeeds and makes a symbolic link.
BEEGFS = """
import os
os.link = lambda old, new: os.symlink(os.path.relpath(old, os.path.dirname(new)), new)
"""


@pytest.mark.parametrize("standin", [EFS_ACCESS_POINT, BEEGFS], ids=["efs", "beegfs"])
def test_a_run_survives_its_seed_and_is_found_and_read(farm, standin):
    farm.write(SWEEP)
    odd = {"PYTHONPATH": farm.write(standin, "odd/sitecustomize.py", prelude="").parent}
    peers = farm.start_many(2, **odd)
    (seed := farm.seed()).kill()
    farm.open("go")
    assert farm.finish([peer for peer in peers if peer is not seed]) == "14\n"
    assert (farm.run / "answer.txt").read_text() == "42"
    status = farm.command("status", **odd)
    assert (status.wait(), status.out.split()[:2]) == (0, ["finished", "run"])
    drafts = {path.resolve() for path in farm.run.rglob(".draft-*")}
    assert drafts == {path.resolve() for path in farm.run.rglob("*") if path.is_symlink()}
    assert bool(drafts) == (standin is BEEGFS)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_stop_on_a_full_disk_asks_for_space_and_then_works(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    run = Written(tmp_path / "run")
    run.lead(member(1))
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        refused = ask("stop", run.path)
    assert refused.exit_code == 2
    assert f"{os.strerror(number)}. Free some space, and give this command again." in refused.stderr
    assert os.listdir(run.directory.terms) == ["1"]
    assert (ask("stop", run.path).exit_code, ask("status", run.path).exit_code) == (0, 5)
