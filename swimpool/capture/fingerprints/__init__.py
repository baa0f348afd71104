"""Hashes of values by their content, which decide whether a result is reused."""
