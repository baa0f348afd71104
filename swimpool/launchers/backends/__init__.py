"""One launcher for each kind of scheduler."""
