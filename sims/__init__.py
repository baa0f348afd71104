"""A deterministic simulator that drives the production `Peer` and `Replay` under churn."""
