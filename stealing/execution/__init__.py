"""Runs the calls that this peer holds on its workers, and reports the results."""
