"""What `swimpool sim` shows of a run."""
