"""Lets a new seed's script run again from `Pool()`, and get what earlier seeds got."""
