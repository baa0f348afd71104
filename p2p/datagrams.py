"""Sealed datagrams, and the choice of the addresses to send them to. No I/O.

A datagram is the sender's id, a nonce, and the payload under ChaCha20-Poly1305. The recipient's id
and the protocol version are authenticated but not sent. The nonce is:

    via    which of the recipient's addresses this copy was sent to
    echo   the `via` of the last datagram from the recipient, if it has not been echoed yet
    token  random, and shared by all copies, so that only the first is delivered

An echo shows that an address works in the direction in which it is needed. The source address of
a datagram would not.
"""

import os
from dataclasses import dataclass

from cachetools import FIFOCache
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from swimpool.p2p.credentials import Credentials
from swimpool.p2p.wire import (
    MAX_ADDRESSES,
    MAX_DATAGRAM_BYTES,
    PEER_ID_BYTES,
    PROTOCOL_VERSION,
    Member,
    PeerId,
)

TOKEN_BYTES = 10
TAG_BYTES = 16
HEADER_BYTES = PEER_ID_BYTES + 2 + TOKEN_BYTES
MAX_PAYLOAD_BYTES = MAX_DATAGRAM_BYTES - HEADER_BYTES - TAG_BYTES
MAX_CONTACTS = 8192  # forgetting one costs a key derivation and a datagram to each address
MAX_UNECHOED = 2  # datagrams to the known address before all are tried again

_NO_ADDRESS = 0xFF


@dataclass(slots=True)
class _Contact:
    cipher: ChaCha20Poly1305 | None = None
    last_token: bytes = b""
    owed_echo: int = _NO_ADDRESS
    known_address: int = _NO_ADDRESS
    unechoed: int = 0


class Sealer:
    """Seals one peer's datagrams and opens those that are meant for it."""

    def __init__(
        self, me: PeerId, credentials: Credentials, protocol: int = PROTOCOL_VERSION
    ) -> None:
        self._me = me
        self._credentials = credentials
        self._version = protocol.to_bytes(4)
        self._cipher = ChaCha20Poly1305(credentials.datagram_key(me))
        self._contacts: FIFOCache[PeerId, _Contact] = FIFOCache(MAX_CONTACTS)

    def seal(self, to: Member, payload: bytes) -> list[tuple[str, bytes]]:
        """The copies to send, each with its address."""
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise ValueError(f"a datagram holds {MAX_PAYLOAD_BYTES} bytes, not {len(payload)}")
        contact = self._remember(to.id)
        routes = list(enumerate(to.addresses[:MAX_ADDRESSES]))
        if contact.known_address < len(routes) and contact.unechoed < MAX_UNECHOED:
            routes = [routes[contact.known_address]]
        contact.unechoed += 1
        echo, contact.owed_echo = contact.owed_echo, _NO_ADDRESS
        token = os.urandom(TOKEN_BYTES)
        copies = []
        for via, address in routes:
            nonce = bytes([via, echo]) + token
            sealed = self._cipher.encrypt(nonce, payload, self._version + to.id)
            copies.append((address, self._me + nonce + sealed))
        return copies

    def open(self, datagram: bytes) -> tuple[PeerId, bytes] | None:
        """The sender and the payload. None if it is not authentic, or a copy of the last one."""
        if not HEADER_BYTES + TAG_BYTES <= len(datagram) <= MAX_DATAGRAM_BYTES:
            return None
        sender, nonce = datagram[:PEER_ID_BYTES], datagram[PEER_ID_BYTES:HEADER_BYTES]
        known = self._contacts.get(sender)
        cipher = known.cipher if known else None
        cipher = cipher or ChaCha20Poly1305(self._credentials.datagram_key(sender))
        try:
            payload = cipher.decrypt(nonce, datagram[HEADER_BYTES:], self._version + self._me)
        except InvalidTag:
            return None
        contact = self._remember(sender)  # only now, so that garbage evicts nobody
        contact.cipher = cipher
        via, echo, token = nonce[0], nonce[1], nonce[2:]
        if token == contact.last_token:
            return None
        contact.last_token, contact.owed_echo = token, via
        if echo != _NO_ADDRESS:
            contact.known_address, contact.unechoed = echo, 0
        return sender, payload

    def _remember(self, peer: PeerId) -> _Contact:
        """Gets or adds a contact, and makes it the last to be evicted. A plain lookup does not."""
        contact = self._contacts[peer] = self._contacts.get(peer) or _Contact()
        return contact
