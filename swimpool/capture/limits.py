"""The sizes at which values are treated differently."""

from swimpool.p2p.wire import MAX_VALUE_BYTES

BLOCK_CALLS = 4096
MAX_INPUTS_BYTES = 64 << 10  # inputs travel with every stolen range
LARGE_BYTES = 16 << 10  # from here on an argument is a blob of its own
BLOCK_BLOB_BYTES = 256 << 10  # a thief fetches all of a block's blobs, so keep them few


def check_size(size_bytes: int, what: str) -> None:
    if size_bytes > MAX_VALUE_BYTES:
        raise ValueError(
            f"this {what} takes {size_bytes >> 20} MiB, and the limit is {MAX_VALUE_BYTES >> 20} "
            "MiB. Split it, or write it to a shared file and hand over the path."
        )
