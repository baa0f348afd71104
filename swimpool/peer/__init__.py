"""The peer process: a trio shell around the sans-IO `Peer`. It runs no code of the user."""
