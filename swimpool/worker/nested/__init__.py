"""The script's pool inside a call. A worker imports this only once a call uses it."""
