"""What every peer does for the current seed, which may be the peer itself."""
