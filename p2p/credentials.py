"""A run's one secret, and the certificate and keys that every peer derives from it."""

import base64
import contextlib
import hmac
import os
import ssl
from collections.abc import Iterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from swimpool.p2p.wire import PeerId

SECRET_BYTES = 32
MIN_PASSPHRASE_CHARS = 16
SCRYPT_COST = 1 << 15  # 32 MiB and about 0.1 s, paid at every start

_INTEGER, _BITS, _OCTETS, _OID, _UTF8 = 0x02, 0x03, 0x04, 0x06, 0x0C
_UTC_TIME, _GENERALIZED_TIME, _SEQUENCE, _SET = 0x17, 0x18, 0x30, 0x31


def check_passphrase(text: str) -> None:
    if len(text) < MIN_PASSPHRASE_CHARS:
        raise ValueError(
            f"SWIMPOOL_SECRET is too short: it needs at least {MIN_PASSPHRASE_CHARS} "
            "characters, because whoever guesses it can run code on every peer. Make one "
            "with: swimpool secret"
        )


class Credentials:
    """Whoever holds the secret is a peer of the run."""

    def __init__(self, secret: bytes) -> None:
        if len(secret) != SECRET_BYTES:
            raise ValueError(f"a run's secret has {SECRET_BYTES} bytes, not {len(secret)}")
        self._root_key = hmac.digest(b"swimpool", secret, "sha256")  # HKDF-Extract

    @classmethod
    def from_passphrase(cls, text: str, run_name: str) -> "Credentials":
        check_passphrase(text)
        from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

        salt = b"swimpool run " + run_name.encode(errors="surrogateescape")
        scrypt = Scrypt(salt, SECRET_BYTES, n=SCRYPT_COST, r=8, p=1)
        return cls(scrypt.derive(text.encode(errors="surrogateescape")))

    def __repr__(self) -> str:
        return "Credentials(<secret>)"

    def datagram_key(self, sender: PeerId) -> bytes:
        return self._derive(b"datagram " + sender)

    def certificate(self) -> bytes:
        """The run's self-signed certificate in DER: the same on every peer, valid at any date.

        It is spelled out here because importing an X.509 builder would add 45 ms to every start.
        """
        key = Ed25519PrivateKey.from_private_bytes(self._derive(b"tls"))
        common_name = _der(_SEQUENCE, _der(_OID, b"\x55\x04\x03"), _der(_UTF8, b"swimpool"))
        name = _der(_SEQUENCE, _der(_SET, common_name))
        validity = _der(
            _SEQUENCE,
            _der(_UTC_TIME, b"500101000000Z"),
            _der(_GENERALIZED_TIME, b"99991231235959Z"),
        )
        public = _der(_SEQUENCE, _ED25519, _der(_BITS, b"\0", key.public_key().public_bytes_raw()))
        body = _der(_SEQUENCE, _der(_INTEGER, b"\1"), _ED25519, name, validity, name, public)
        return _der(_SEQUENCE, body, _ED25519, _der(_BITS, b"\0", key.sign(body)))

    def tls_context(self, *, server_side: bool) -> ssl.SSLContext:
        """TLS 1.3 that shows the run's certificate, demands it back and trusts nothing else."""
        context = ssl.SSLContext(
            ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT
        )
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        if server_side:
            context.num_tickets = 0
        certificate = self.certificate()
        context.load_verify_locations(cadata=certificate)
        seed = _der(_OCTETS, _der(_OCTETS, self._derive(b"tls")))
        pkcs8 = _der(_SEQUENCE, _der(_INTEGER, b"\0"), _ED25519, seed)
        with (
            _path_in_memory(_pem(b"CERTIFICATE", certificate)) as certificate_path,
            _path_in_memory(_pem(b"PRIVATE KEY", pkcs8)) as key_path,
        ):
            context.load_cert_chain(certificate_path, key_path)
        return context

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._root_key, purpose + b"\1", "sha256")  # HKDF-Expand, one block


def _der(tag: int, *parts: bytes) -> bytes:
    """One DER value of less than 256 bytes."""
    body = b"".join(parts)
    return bytes([tag, len(body)] if len(body) < 0x80 else [tag, 0x81, len(body)]) + body


_ED25519 = _der(_SEQUENCE, _der(_OID, b"\x2b\x65\x70"))


def _pem(kind: bytes, der: bytes) -> bytes:
    return b"-----BEGIN %b-----\n%b-----END %b-----\n" % (kind, base64.encodebytes(der), kind)


@contextlib.contextmanager
def _path_in_memory(data: bytes) -> Iterator[str]:
    """A path that can be read once and is on no disk: `ssl` loads keys only by path."""
    if hasattr(os, "memfd_create"):
        folder, readable = "/proc/self/fd", os.memfd_create("swimpool")
        writable = os.dup(readable)
    else:
        folder, (readable, writable) = "/dev/fd", os.pipe()
    try:
        with open(writable, "wb") as file:
            file.write(data)  # far less than a pipe holds
        yield f"{folder}/{readable}"
    finally:
        os.close(readable)
