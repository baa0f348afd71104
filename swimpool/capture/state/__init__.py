"""What the script has changed in its process, and a fresh worker therefore lacks."""
