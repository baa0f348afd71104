"""What the client runs, and says, on a host that it reaches only by ssh."""

import json
import os
import sys
from collections import Counter
from collections.abc import Mapping
from shlex import join, quote

from swimpool.discovery.allowance import MEMORY_VARIABLE
from swimpool.ipc.script_messages import Tunnel
from swimpool.launchers.backends.builtin import native
from swimpool.launchers.backends.direct import ssh_shell
from swimpool.launchers.joiners import Joiners
from swimpool.launchers.startup import Startup, needs_bash, wrapper_array
from swimpool.stealing.ids import digest

MAX_TUNNELS = 128  # of one launch; each takes an ssh process and two files on the client

_FAR_END = "from swimpool.script.tunnel_end import main; main()"
_VERSION = sys.version_info[:2]
# A user's settings must not keep a connection that the next tunnel, or their own ssh, would share.
_SSH_OPTIONS = ("-oControlMaster=no", "-oForwardX11=no", "-oClearAllForwardings=yes")


def plan_tunnels(request: Joiners, run_secret: bytes, variables: Mapping[str, str]) -> list[Tunnel]:
    """The same request leads to the same peers, for as long as they live."""
    wanted, hosts = request.wanted, request.hosts
    refused = {
        "keep": request.keep,
        "at_once": wanted.at_once,
        "time": wanted.time_s,
        "queue": wanted.queue,
        "gpus": wanted.gpus,
    }
    if name := next((name for name, value in refused.items() if value), None):
        raise ValueError(
            f"{name}= does not go with tunnel=True, whose peers have their hosts' GPUs, are "
            "started whenever calls wait, and leave when they are idle"
        )
    if wanted.count > MAX_TUNNELS:
        raise ValueError(f"one launch can have {MAX_TUNNELS} tunnels, not {wanted.count:,}")
    # The hosts get a secret of their own, with which they could not join the run in any other way.
    zone = digest(run_secret, request.kind.encode())
    secret = digest(run_secret, zone, b"1") + digest(run_secret, zone, b"2")
    places = [hosts[at % len(hosts)] for at in range(wanted.count)]
    sharers = Counter((host.login, host.port) for host in places)
    script, tunnels = os.fsencode(_script(request.startup)), []
    for number, host in enumerate(places, 1):
        own = {
            "SWIMPOOL_BIND": host.bind,
            "SWIMPOOL_MAX_WORKERS": wanted.cpus,
            MEMORY_VARIABLE: wanted.memory_mib,
        }
        name = digest(zone, number.to_bytes(4)).hex()
        order = {
            "name": name,
            "label": f"tunnel.{number}",
            "zone": zone.hex()[:8],
            "secret": secret.hex(),
            "sharers": sharers[host.login, host.port],
            "variables": {**variables, **{key: str(value) for key, value in own.items() if value}},
        }
        command = ssh_shell(host, [*native(wanted), *_SSH_OPTIONS])
        tunnels.append(Tunnel(name, host.login, command, script, f"{json.dumps(order)}\n".encode()))
    return tunnels


def _script(startup: Startup) -> str:
    """One command, so that the shell reads no further: the rest of its input is the tunnel."""
    lines = [
        f"eval {quote(step)} >&2 </dev/null || {{ echo {quote(f'{step} failed')} >&2; exit 1; }}"
        for step in startup.setup
    ]
    wrapper = '"${_swimpool_wrapper[@]}" ' * bool(startup.wrapper)
    if startup.wrapper:
        lines.append(f"eval {quote(wrapper_array(startup.wrapper))} || exit")
    if python := startup.python:
        word = f'"$HOME"/{quote(python[2:])}' if python.startswith("~/") else quote(python)
        lines.append(f"exec {wrapper}{word} -P -c {quote(_FAR_END)}")
    else:
        version = "{}.{}".format(*_VERSION)
        check = f"import swimpool.settings, sys; sys.exit(sys.version_info[:2] != {_VERSION})"
        missing = (
            f"it has no Python {version} with swimpool on its PATH. Install swimpool there, and "
            "name that Python with python= or prepare it with setup=."
        )
        lines += [
            f"for python in {join([f'python{version}', 'python3', 'python', sys.executable])}; do",
            f'    ! {wrapper}"$python" -P -c {quote(check)} >/dev/null 2>&1 </dev/null ||',
            f'        exec {wrapper}"$python" -P -c {quote(_FAR_END)}',
            "done",
            f"echo {quote(missing)} >&2",
        ]
    shell = "bash" if needs_bash(startup) else "/bin/sh"
    return f"exec {shell} -c {quote(os.linesep.join(lines))}\n"
