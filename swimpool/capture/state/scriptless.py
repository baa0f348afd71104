"""What a worker must do for itself when its peer has not run the script."""

import os

from swimpool import notices
from swimpool.capture.header import Header, LaunchFacts
from swimpool.capture.sources import imports
from swimpool.capture.sources.versions import version_of
from swimpool.capture.state.process import Baseline


def settle_in(header: Header, baseline: Baseline) -> Header:
    """Takes the script's folder, but keeps this Python's packages, and says how those differ."""
    assert header.launch
    launch = LaunchFacts(*header.launch)
    baseline.adopt_folder(launch.home)
    for name, theirs in header.packages:
        ours = (spec := imports.locate(name)) and version_of(spec)
        if ours and theirs and ours != theirs:
            notices.warn(
                f"calls on {os.uname().nodename} use {_plain(ours)}, but the script has "
                f"{_plain(theirs)}, so their results may differ from its own. Install the same "
                "version in both places.",
                about=f"version: {name}",
            )
    return header._replace(paths=[p for p in header.paths if p not in launch.installation])


def _plain(version: str) -> str:
    return version.replace(".dist-info", "").replace(".egg-info", "")
