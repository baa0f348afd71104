"""The files that code comes from: finding them, hashing them, and pinning a launch to them."""
