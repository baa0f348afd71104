"""An element with no script. This process only starts its peer, and passes warnings on to it."""

import os
import signal
import sys
from dataclasses import replace

from swimpool import process
from swimpool.capture.header import SOURCES_VARIABLE
from swimpool.capture.state.process import note_no_script
from swimpool.discovery.meeting import network_name
from swimpool.discovery.schedulers import detect
from swimpool.ipc.script_messages import Configure, Evict, Farewell, ToScript
from swimpool.script.channel import Channel
from swimpool.script.configuring import Configuration
from swimpool.script.find_run import SharedRun, find_shared_run, keep_children_out
from swimpool.script.peer_process import PeerProcess
from swimpool.settings import FORWARD_VARIABLE, Settings, network_secret, read_settings
from swimpool.store import elements
from swimpool.store.directory import RunDirectory


def main() -> None:
    """What an element of `pool.launch` runs."""
    try:
        join(os.environ["SWIMPOOL_RUN"])
    except (OSError, ValueError) as error:
        sys.exit(f"swimpool: {error}")


def join(name: str) -> None:
    """Works until the run ends or has no more use for it. Raises if it cannot."""
    element = detect(os.environ)
    if (run := find_shared_run(name, element)) is None:
        raise ValueError(f"this process belongs to a peer of {name} already")
    directory = None if network_name(run.name) else RunDirectory(run.name)
    if directory:
        directory.check()
        os.environ[SOURCES_VARIABLE] = directory.sources
    try:
        configuration = Configuration(run, element, settings_of_element())
        keep_children_out(run, element)
        secret = directory.prepare() if directory else network_secret().encode()
        configure = configuration.message(secret, has_script=False)
        if directory and run.launch:
            elements.note_arrival(directory, run.launch, run.label)
        serve(configure)
    except (OSError, ValueError) as error:
        if directory:
            elements.note_failure(directory, run.launch, run.label, str(error))
        raise


def join_by_tunnel(socket: str, label: str, zone: str, secret: bytes) -> None:
    configuration = Configuration(SharedRun(socket, None, label), None, settings_of_element())
    serve(configuration.message(secret, has_script=False, zone=zone))


def settings_of_element() -> Settings:
    return replace(read_settings(), forward_output=bool(os.environ.pop(FORWARD_VARIABLE, "")))


def serve(configure: Configure) -> None:
    note_no_script()
    channel, farewells = Channel(PeerProcess.start(shared=True)), []
    channel.send(configure)

    def on_message(message: ToScript) -> None:
        if isinstance(message, Farewell):
            farewells.append(message)

    process.shrug_off(signal.SIGUSR1)
    for number in process.EVICTION_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: channel.send(Evict(number)))
    with process.signals_held():  # our threads must leave them to the main one, to wake it
        channel.start(on_message, lambda _: None, lambda _: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, process.HELD_SIGNALS)  # a thread may have started us
    channel.join()
    if not farewells or farewells[0].error:
        raise OSError(farewells[0].error if farewells else "this element's peer process has died")
