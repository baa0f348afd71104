"""The mode of a shared run that has no directory. Its ledger is only in the peers' memory."""

from dataclasses import replace

from swimpool.discovery.network import PeerFinder
from swimpool.ipc.script_messages import Configure, Sharing
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.wire import Member, StreamLost
from swimpool.peer.log import Log
from swimpool.peer.modes.shared import SharedMode
from swimpool.peer.router import Arrival
from swimpool.stealing.config import Storage
from swimpool.stealing.protocol.effects import DiskEffect
from swimpool.stealing.protocol.events import Contacts
from swimpool.stealing.protocol.summary import Summary


class NetworkMode(SharedMode):
    def __init__(
        self, me: Member, configure: Configure, sharing: Sharing, name: str, log: Log
    ) -> None:
        credentials = Credentials.from_passphrase(sharing.secret.decode(errors="replace"), name)
        super().__init__(me, configure, sharing, log, credentials, Storage.REPLICAS)
        self._name = f"the run {name}"
        self.saving = replace(self.saving, sends_states=True)
        self._finder = PeerFinder(
            name, sharing.join, self.me, self._transport, log.say, lambda m: self._post(Contacts(m))
        )
        self._finder.announce()

    def on_lead(self, term: int) -> str:
        alone, finder = self.role.alone, self._finder
        if alone and term == 1 and finder.refusal:
            return (
                f"{self._name} is under way, but this peer is refused by {finder.refusal}. Give "
                "all its peers the same SWIMPOOL_SECRET and Python, or give this run another name."
            )
        if alone and finder.unanswered:
            tried = ", ".join(finder.unanswered.values())
            self._log.say(f"no peer in SWIMPOOL_JOIN has answered so far ({tried}); still trying")
        return ""

    def _carry_out(self, effect: DiskEffect | WantContacts) -> None:
        assert isinstance(effect, WantContacts)
        self._finder.search(self._nursery)

    def _publish(self, summary: Summary, last: bool) -> None:
        self._finder.announce_again()  # only seeds get here, and two of them should meet soon

    def _on_network(self, event: Arrival) -> None:
        if isinstance(event, StreamLost):
            self._finder.on_lost(event)
        super()._on_network(event)

    async def _where_output_is(self) -> str:
        return "its output is in the log of its last seed"

    async def _close(self) -> None:
        await self._finder.close()
