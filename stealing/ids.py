"""Names that are hashes of content."""

import hashlib
from typing import TypeAlias

DIGEST_BYTES = 16

JobId: TypeAlias = bytes
BlobId: TypeAlias = bytes  # a digest, then the size in four bytes


def digest(*parts: bytes) -> bytes:
    """A hash of a sequence of byte strings, in which the boundaries count."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(len(part).to_bytes(8))
        hasher.update(part)
    return hasher.digest()[:DIGEST_BYTES]


def blob_id(data: bytes) -> BlobId:
    return digest(data) + len(data).to_bytes(4)


def blob_size(name: BlobId) -> int:
    return int.from_bytes(name[DIGEST_BYTES:])
