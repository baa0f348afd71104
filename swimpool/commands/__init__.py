"""`swimpool sh`: a list of shell commands as a run. (The command line itself is `swimpool.cli`.)

Ledgers hold `running.sh`, `running.CommandFailed` and `driver.Work` by name, so they cannot move.
"""
