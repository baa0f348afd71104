"""Any faults in any order: the view stays consistent, and is right once the faults end."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from swimpool.p2p.swim.effects import Changed
from swimpool.p2p.swim.messages import State
from swimpool.p2p.wire import Loss, SendDatagram, StreamLost
from tests.p2p.swim.network import Network

MAX_PEERS = 8
picks = st.integers(0, MAX_PEERS - 1)


class MembershipMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.net = Network()
        self.nodes = []
        self.datagrams = []
        self.announced = {}  # (observer, subject) -> the last change
        self.views = {}

    @initialize(seed=st.integers(0, 1000), size=st.integers(1, 5))
    def start(self, seed, size):
        self.net = Network(seed)
        self.net.tap = self.observe
        self.nodes = self.net.rendezvous = self.net.group(size)

    def observe(self, node, effect):
        if isinstance(effect, SendDatagram):
            self.datagrams.append((node, effect))
        elif isinstance(effect, Changed):
            key = node.id, effect.member.id
            assert effect.member != node.me
            assert effect != self.announced.get(key)
            if effect.certain:
                assert self.net.nodes[effect.member.id].gone
            self.announced[key] = effect

    def pick(self, index):
        return self.nodes[index % len(self.nodes)]

    @rule(duration_s=st.sampled_from([0.003, 0.6, 2, 5, 12]))
    def wait(self, duration_s):
        self.net.run(duration_s)

    @rule(contact=picks)
    def join(self, contact):
        if len(self.nodes) < MAX_PEERS:
            self.nodes.append(self.net.add(self.pick(contact)))

    @rule(index=picks, politely=st.booleans())
    def end(self, index, politely):
        node = self.pick(index)
        if politely:
            node.gone = True
            self.net.call(node, "leave")
        self.net.kill(node)

    @rule(index=picks)
    def stop_or_resume(self, index):
        node = self.pick(index)
        if node.running:
            self.net.stop(node)
        elif not node.gone:
            self.net.resume(node)

    @rule(side=st.lists(picks, max_size=4), one_way=st.booleans())
    def partition(self, side, one_way):
        nodes = [self.pick(index) for index in side]
        self.net.split(nodes)
        if one_way:
            self.net.blocked = lambda source, target: source in nodes and target not in nodes

    @rule(loss=st.sampled_from([0, 0.3, 1]))
    def lose_datagrams(self, loss):
        self.net.loss = loss

    @rule(a=picks, b=picks, loss=st.sampled_from([loss for loss in Loss if loss is not Loss.GONE]))
    def lose_stream(self, a, b, loss):
        self.net.call(self.pick(a), "on_stream_lost", StreamLost(self.pick(b).me, loss))

    @rule(a=picks, b=picks)
    def contact(self, a, b):
        self.net.call(self.pick(a), "on_contact", self.pick(b).me)

    @rule(start=st.integers(0, 500))
    def replay(self, start):
        for node, effect in self.datagrams[start::37]:
            self.net.call(self.net.nodes[effect.to.id], "on_datagram", node.id, effect.message)

    @invariant()
    def the_view_matches_the_effects(self):
        for node in self.nodes:
            machine = node.machine
            assert machine.is_live(node.id)
            assert machine.deadline <= self.net.now - node.lag + 1 + 1e-6
            live = sorted(member.id for member in machine.live)
            assert live == [n.id for n in self.nodes if n is not node and machine.is_live(n.id)]
            for other in self.nodes:
                if change := self.announced.get((node.id, other.id)):
                    assert machine.state(other.id) is change.state
                else:
                    assert other.id not in live
            version, before = self.views.get(node.id, (0, []))
            assert machine.version > version or live == before
            self.views[node.id] = machine.version, live

    def teardown(self):
        self.net.heal()
        survivors = [node for node in self.nodes if not node.gone]
        self.net.rendezvous = survivors
        for node in survivors:
            if not node.running:
                self.net.resume(node)
        self.net.run(2)  # probes that began during the faults may still fail
        self.net.until(lambda: self.net.agree(survivors), 60)
        self.net.changes.clear()
        self.net.run(10)
        assert all(self.net.nodes[c.member.id].gone for _, _, c in self.net.reported(State.DEAD))


TestMembership = MembershipMachine.TestCase
TestMembership.settings = settings(stateful_step_count=30)
