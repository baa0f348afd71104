"""The ledger, the claims and the output of a run, as files in its directory."""
