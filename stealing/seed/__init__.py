"""What only the seed does: it serves the script, keeps the ledger and requeues lost calls."""
