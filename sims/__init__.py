"""A deterministic simulator that drives the production `Peer` under churn."""
