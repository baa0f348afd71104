"""Models of all that surrounds a `Peer`: its processes, the network and the run directory."""
