"""What is done to a cluster: which peers start, which faults strike, and for how long."""
