"""Ways to start the peers of a run."""
