"""Functions, arguments, results and exceptions as bytes, and their fingerprints."""
