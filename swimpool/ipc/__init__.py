"""Messages on the socket pairs between a script, its peer and its workers."""
