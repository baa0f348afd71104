"""The package as users get it, and the examples."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ("pyproject.toml", "README.md", "swimpool", "p2p", "stealing", "discovery", "sims")
SWEEP = """
import discovery, sims

def f(x):
    return sims.scale * x + discovery.offset

with swimpool.Pool() as pool:
    print(list(pool.map(f, range(3))), swimpool.__file__)
"""


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_beside_the_users_own_sims_and_discovery(
    farm, tmp_path_factory, origin
):
    scratch = tmp_path_factory.mktemp("installed")
    checkout, environment = scratch / "checkout", scratch / "environment"
    checkout.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, checkout / name, symlinks=True, ignore=ignored)
        else:
            shutil.copy(ROOT / name, checkout)
    if origin == "wheel":  # by way of the sdist
        run(sys.executable, "-m", "build", "--no-isolation", "-o", scratch, checkout)
        [source] = scratch.glob("*.whl")
    else:
        for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run("git", "-c", "user.name=test", "-c", "user.email=", *words, cwd=checkout)
        source = f"git+{checkout.as_uri()}"

    # The dependencies are borrowed from here, by a plain path that brings no editable install.
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin/python"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source, cwd=scratch)
    shutil.rmtree(checkout)
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"swimpool", "borrowed.pth"}

    farm.write("scale = 10", "sims.py", prelude="")
    farm.write("offset = 1", "discovery.py", prelude="")
    farm.write(SWEEP)
    expected = f"[1, 11, 21] {packages}/swimpool/__init__.py\n"
    for command in ([python], [environment / "bin/swimpool", "launch", "--on=local", "-n", "2"]):
        started = farm.spawn(*command, "sweep.py")
        assert (started.wait(), started.out) == (0, expected)


@pytest.mark.slow
def test_the_demo_kills_its_seed_says_so_and_prints_the_right_answer(farm):
    demo = farm.spawn(sys.executable, ROOT / "examples/demo.py", TMPDIR=farm.folder)
    assert demo.wait() == 0
    assert demo.err.index("Killing it") < demo.err.index("is the seed (term 2)")
    assert demo.err.endswith("the two are identical.\n")
    heading, *rows = (line.split(",") for line in demo.out.splitlines())
    assert (heading, len(rows)) == (["temperature", "magnetisation"], 32)
    # Onsager's exact value for an infinite lattice, well below the critical temperature.
    assert float(rows[0][1]) == pytest.approx(0.9865, abs=0.005)
    assert float(rows[-1][1]) < 0.3
