import os
import ssl

import pytest
from cryptography import x509

from swimpool.p2p.credentials import Credentials
from tests.p2p.network import OURS, THEIRS, open_files, start

PASSPHRASE = "long enough to be accepted"


def test_the_certificate_is_the_same_everywhere_and_valid_at_any_date():
    assert Credentials(bytes(32)).certificate() == THEIRS.certificate() != OURS.certificate()
    certificate = x509.load_der_x509_certificate(OURS.certificate())
    certificate.verify_directly_issued_by(certificate)
    assert certificate.not_valid_before_utc.year < 1970
    assert certificate.not_valid_after_utc.year == 9999


def test_each_sender_and_each_run_has_its_own_datagram_key():
    assert len({c.datagram_key(peer) for c in (OURS, THEIRS) for peer in (b"a", b"b")}) == 4


def test_a_passphrase_is_salted_with_the_name_of_the_run():
    first, again, other = (Credentials.from_passphrase(PASSPHRASE, run) for run in "aab")
    assert first.certificate() == again.certificate() != other.certificate()


def test_short_secrets_are_refused_without_being_shown():
    with pytest.raises(ValueError, match="at least 16 characters") as raised:
        Credentials.from_passphrase("hunter2", "run")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(ValueError, match="32 bytes"):
        Credentials(b"short")


def test_repr_does_not_depend_on_the_secret():
    assert repr(OURS) == repr(THEIRS)


@pytest.mark.parametrize("server_side", [False, True])
def test_tls_trusts_only_the_run_and_leaves_no_file_open(server_side):
    files = open_files()
    context = OURS.tls_context(server_side=server_side)
    assert open_files() == files
    assert context.minimum_version is ssl.TLSVersion.TLSv1_3
    assert context.verify_mode is ssl.CERT_REQUIRED
    assert context.cert_store_stats()["x509"] == 1


async def test_keys_load_on_a_system_without_memfd(nursery, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    a, b = start(nursery), start(nursery)
    await a.tell(b)
    assert b.numbers(a.me) == [0]
