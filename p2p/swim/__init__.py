"""SWIM with Lifeguard, as a sans-IO machine. `membership` is the way in."""
