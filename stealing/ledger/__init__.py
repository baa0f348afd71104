"""The ordered log of a run: its entries, and the state that they add up to."""
