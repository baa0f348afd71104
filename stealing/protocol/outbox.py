"""Where a peer's machines put their effects."""

from collections import deque

from swimpool.p2p.swim.membership import Changed
from swimpool.p2p.swim.membership import Effect as MembershipEffect
from swimpool.p2p.wire import Member, Send
from swimpool.stealing.protocol.effects import Effect, Say
from swimpool.stealing.protocol.messages import WorkMessage


class Outbox:
    """Collects the effects of a peer's machines. Messages to the peer itself stay inside."""

    def __init__(self, me: Member) -> None:
        self.me = me
        self.effects: list[Effect] = []
        self.to_self: deque[WorkMessage] = deque()

    def emit(self, effect: Effect) -> None:
        self.effects.append(effect)

    def relay(self, effects: list[MembershipEffect]) -> None:
        """Passes on what the membership sends when it joins or leaves."""
        self.effects += (effect for effect in effects if not isinstance(effect, Changed))

    def say(self, text: str) -> None:
        self.effects.append(Say(text))

    def send(self, to: Member, message: WorkMessage) -> None:
        if to.id == self.me.id:
            self.to_self.append(message)
        else:
            self.effects.append(Send(to, message))

    def take(self) -> list[Effect]:
        effects, self.effects = self.effects, []
        return effects
