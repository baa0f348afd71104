"""What the sessions of a shared run have in common, in a script and in a notebook."""

import threading
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any, TypeVar

from swimpool import process
from swimpool.capture.calls import Block
from swimpool.capture.capturer import SharedLaunch
from swimpool.capture.code import Code
from swimpool.ipc.script_messages import Farewell, ToScript
from swimpool.script.find_run import SharedRun
from swimpool.script.modes import mode_of
from swimpool.script.replay.state import ReplayState
from swimpool.script.routing import Account
from swimpool.script.session import Session
from swimpool.settings import Settings
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.protocol.client import Barrier, Finish, Lead, Lookup
from swimpool.stealing.replay import Lineages, Plan, Replay
from swimpool.stealing.resources import Needs
from swimpool.store.directory import RunDirectory
from swimpool.text import call_id

T = TypeVar("T")


class RunSession(Session):
    """It outlasts its pools. A subclass starts the peer, and sets what is declared here."""

    has_fingerprints = True
    code: Code
    launch: SharedLaunch
    secret: bytes
    _state: ReplayState
    _replay: Replay[Block]

    def __init__(self, run: SharedRun, settings: Settings) -> None:
        """`Session.__init__` follows once there is a peer."""
        self.run = run
        self.settings = settings
        self.has_launched = False
        self._mode = mode_of(run.name)
        self.directory = self._mode.directory
        self.sends_references = self.directory is not None
        self._lineages = Lineages()
        # The lineages in use, also by earlier scripts' jobs. It has no more than the ledger does.
        self._adopted: set[bytes] = set()
        self._accounts: list[Account] = []
        self._lead: Lead | None = None
        self._farewell: Farewell | None = None
        self._decided = threading.Event()
        self._planning = threading.RLock()

    @property
    def launch_id(self) -> str:
        assert self._lead
        return self._lead.launch

    def open_account(self) -> Account:
        """A new pool begins, so any `SystemExit` that left an earlier one was caught."""
        account = Account()
        self._accounts = [*(known for known in self._accounts if not known.settled), account]
        self.exit_code = None
        return account

    def launch_records(self) -> RunDirectory:
        return self._mode.launch_records(self.run.name)

    def give_up(self, account: Account) -> None:
        self._accounts = [known for known in self._accounts if known is not account]

    def catch_up(self) -> None:
        sent = -1
        while sent != self.stages_sent:  # the results that came have set off further calls
            sent, token = self.stages_sent, self.channel.token()
            self.channel.ask(token, Barrier(token))

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        return self._state.once(fn, args, kwargs)

    def for_launch(self, key: bytes, compute: Callable[[], T]) -> T:
        return self._state.for_launch(key, compute)

    def output(self, name: PurePath) -> Path:
        return self._mode.output(str(name))

    def _join_peer(self) -> None:
        pass  # it stays for the next pool

    def _on_settled(self, account: Account) -> None:
        pass

    def _name(self, name: str, block: Block) -> None:
        """Call it before a block is planned."""
        if block.has_pool and block.origin is None:
            with self._planning:
                while not block.origin or block.origin.lineage in self._adopted:
                    block.origin = self._lineages.origin(name, block)

    def _plan(self, name: str, block: Block, needs: Needs | None) -> Plan:
        self._name(name, block)
        while True:
            with self._planning:
                if plan := self._replay.plan(name, block, needs):
                    self._adopted.update(job.lineage for job, *_ in plan.pieces if job.origin)
                    return plan
            token = self.channel.token()
            found = self.channel.ask(token, Lookup(token, block.function_key))
            with self._planning:
                self._replay.learn(block.function_key, found)

    def _describe(self, job: Job, index: int) -> str:
        text = super()._describe(job, index)
        return f"{text} [{call_id(job.id, index)}]" if self._mode.directory else text

    def _on_message(self, message: ToScript) -> None:
        if isinstance(message, Lead):
            self._lead = message
            self._decided.set()
        elif isinstance(message, Farewell):
            self._farewell = message
        else:
            super()._on_message(message)

    def _end_run(self, finish: Finish) -> ExitReason | None:
        """Returns why the peer has left, if it has said so."""
        process.flush_streams()
        self._mode.stop_copying()
        self.channel.send(finish)
        self.channel.closed.wait()
        return self._farewell.parting if self._farewell else None
