"""The backend of a pool in the script, with a private or a shared session."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from swimpool import process
from swimpool.capture.capturer import Capturer
from swimpool.capture.state.history import history
from swimpool.script.as_completed import AsCompleted
from swimpool.script.backend import Backend
from swimpool.script.routing import Account
from swimpool.script.session import Session

if TYPE_CHECKING:
    from swimpool.launchers.joiners import Keywords
    from swimpool.script.client.fleet import Fleet

QUIET_WAIT_S = 2.0  # after an error, a longer wait for the other calls gets a message

T = TypeVar("T")


class Farm(Backend):
    session: Session

    def __init__(
        self,
        session: Session,
        account: Account,
        capturer: Capturer,
        width: int,
        fleet: "Fleet | None" = None,
    ) -> None:
        super().__init__(session, account, capturer, width)
        self.fleet = fleet  # of a shared run
        self.once = session.once
        self.output = session.output
        self.catch_up = session.catch_up

    def as_completed(self, futures: Iterable[Future[T]], timeout: float | None) -> AsCompleted[T]:
        return AsCompleted(futures, timeout, self.catch_up)

    def launch(self, n: int | None, options: "Keywords") -> None:
        self.session.check(self._account)
        if self.fleet is None:
            raise RuntimeError(
                "a private pool can have no other peers. Make it with a folder for its run, as in "
                "swimpool.Pool(run='runs/sweep', work_here=False)."
            )
        self.fleet.launch(n, options)

    def table(self) -> dict[str, str]:
        from swimpool.script.client.table import table_of

        return table_of(self.session, self._account, self.fleet)

    def close(self) -> None:
        if not self.session.forked:
            self.session.close(self._account)

    def shutdown(self, wait: bool, cancel_futures: bool, *, after_error: bool = False) -> None:
        session, account = self.session, self._account
        if session.forked:
            return
        session.close(account)
        history.checker.check_unsure()
        if cancel_futures:
            self.cancel_unstarted()
        if wait and not session.channel.in_callback:
            session.finish(account)
            if not after_error:
                session.after_shutdown(cancel_futures)

    def leave(self, error: BaseException | None, *, terminate: bool = False) -> None:
        """The end of a `with` block. It waits for the pool's calls, unless it is to `terminate`."""
        if self.session.forked:
            return
        self.close()
        if isinstance(error, KeyboardInterrupt):
            self.session.interrupt()
            return
        if isinstance(error, SystemExit):
            self.session.exit_code = error.code
        if terminate and self._account.calls_out:
            self.shutdown(False, True)
            self.session.give_up(self._account)
            return
        try:
            if error is not None and not self.session.wait(self._account, QUIET_WAIT_S):
                process.say(
                    f"{type(error).__name__} is raised once the pool's other calls have ended "
                    f"({self._account.calls_out:,} left). pool.shutdown(cancel_futures=True) "
                    "drops those that have not started."
                )
        except KeyboardInterrupt:
            self.session.interrupt()
            raise
        self.shutdown(True, False, after_error=error is not None)
