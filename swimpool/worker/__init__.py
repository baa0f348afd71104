"""The worker process, which makes the calls."""
