"""How a peer finds its run, the other peers and what it may use."""
