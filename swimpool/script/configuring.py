"""What the peer of a shared run is told when it starts."""

import os
import sys
from typing import Any

from swimpool import notices
from swimpool.discovery.addresses import choose_binding
from swimpool.discovery.allowance import allowance
from swimpool.discovery.schedulers import Element
from swimpool.ipc.script_messages import Configure, Sharing
from swimpool.script.find_run import SharedRun, time_left_s
from swimpool.settings import VERSIONS, Settings
from swimpool.stealing.claims import Launch
from swimpool.stealing.ids import BlobId


class Configuration:
    def __init__(self, run: SharedRun, element: Element | None, settings: Settings) -> None:
        """Make it before `keep_children_out`, which removes variables that it reads."""
        self._run = run
        self._element = element
        self._settings = settings
        self._time_left_s = time_left_s(element)

    def message(
        self,
        secret: bytes,
        code: tuple[tuple[str, BlobId], ...] = (),
        command: tuple[str, ...] | None = None,
        **more: Any,
    ) -> Configure:
        """`code` and `command` are those of its launch, and `more` has fields of `Sharing`."""
        run, settings, binding = self._run, self._settings, choose_binding(self._settings.bind)
        sharing = Sharing(
            run.name,
            secret,
            run.label,
            binding.listen,
            binding.advertise,
            binding.port,
            settings.replicas,
            self._time_left_s,
            settings.idle_timeout_s,
            settings.forward_output,
            run.join,
            grace_s=settings.grace_s,
            works_here=settings.works_here,
            **more,
        )
        command = tuple(sys.argv) if command is None else command
        name = run.launch or os.urandom(8).hex()
        launch = Launch(name, run.launch is None, VERSIONS, command, code)
        has = allowance(self._element, os.environ, notices.warn)
        return Configure(launch, settings.workers, has, sharing)
