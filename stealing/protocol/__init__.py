"""All that goes into a peer and comes out of it, as frozen dataclasses."""
