"""`swimpool sh`: a list of shell commands as a run."""
