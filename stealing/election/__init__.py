"""Decides which peer is the seed."""
