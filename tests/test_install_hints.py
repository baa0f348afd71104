"""swimpool is not on the package index, so advice on installing must not name it."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_each_pip_command_names_this_folder_or_a_library_that_swimpool_uses():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    libraries = {re.match(r"[\w-]+", line)[0] for lines in extras.values() for line in lines}
    sources = ("swimpool", "discovery", "p2p", "sims", "stealing", "examples", "bench")
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    paths += [path for folder in sources for path in (ROOT / folder).rglob("*.py")]
    named = {
        name for path in paths for name in re.findall(r"pip install '?(\w+)", path.read_text())
    }
    assert {"boto3", "drmaa", "joblib", "matplotlib"} <= named <= libraries - {"swimpool"}
