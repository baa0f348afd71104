"""The core: it runs, steals and recovers calls, keeps the ledger and elects the seed. No I/O."""
