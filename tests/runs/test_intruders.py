"""Whatever else arrives at a peer's ports is dropped, and the run goes on."""

import contextlib
import socket
import ssl

from hypothesis import given, settings
from hypothesis import strategies as st

from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.terms import Terms

SWEEP = """
def f(x):
    note(x)
    hold("go")
    return x

print(sum(swimpool.Pool().map(f, range(20))))
"""


def test_garbage_on_the_seeds_ports_changes_nothing(farm):
    farm.write(SWEEP)
    peers = farm.start_many(2)
    seed = Terms(RunDirectory(str(farm.run), Files(print))).read(1).seed
    address = seed.addresses[0], seed.port

    @settings(max_examples=150)
    @given(st.binary(max_size=3000), st.sampled_from([b"", b"\x16\x03\x01\xff\xff", b"\xff" * 4]))
    def send(garbage, prefix):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.sendto(prefix + garbage, address)
        with socket.create_connection(address) as tcp, contextlib.suppress(ConnectionError):
            tcp.sendall(prefix + garbage)

    send()
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    answer = b""
    with contextlib.suppress(OSError), anonymous.wrap_socket(socket.socket()) as tls:
        tls.connect(address)
        answer = tls.recv(100)
    assert answer == b""

    with socket.create_connection(address):  # and one that says nothing
        peers.append(farm.start().joined())
        farm.open("go")
        assert farm.finish(peers) == "190\n"
    assert set(farm.runs().values()) == {1}
