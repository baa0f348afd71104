"""Pickles of what a worker cannot import, with large values cut out as blobs."""
