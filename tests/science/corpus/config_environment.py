"""Each case has a folder and a variable, which a program that the calls start reads."""

import os
import subprocess
from pathlib import Path

import swimpool


def solve(size):
    command = f'echo "$SCHEME on {size} cells of $(cat mesh.txt)"'
    return subprocess.check_output(command, shell=True, text=True).strip()


home = Path.cwd()
for case in ("pipe", "wing"):
    (home / case).mkdir(exist_ok=True)
    (home / case / "mesh.txt").write_text(f"a {case}")

with swimpool.Pool() as pool:
    for case, scheme in (("pipe", "upwind"), ("wing", "upwind"), ("wing", "central")):
        os.chdir(home / case)
        os.environ["SCHEME"] = scheme
        print(*pool.map(solve, [10, 20, 40]), sep="\n")
