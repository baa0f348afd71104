"""What the membership machine asks of its owner."""

from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.p2p.swim.messages import State
from swimpool.p2p.wire import Member, Send, SendDatagram


@record
class Changed:
    """A live member is seen for the first time, a state changes, or a death becomes certain."""

    member: Member
    state: State
    certain: bool = False


@record
class WantContacts:
    """The owner should read the rendezvous and call `join` with a few entries."""


Effect: TypeAlias = Send | SendDatagram | Changed | WantContacts
