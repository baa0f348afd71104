"""A run as people want to see it, read from its directory."""
