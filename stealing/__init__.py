"""The work of a run: deques, stealing, recovery, the ledger and succession. No I/O."""
