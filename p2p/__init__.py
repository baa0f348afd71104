"""Peers talking to peers: messages, SWIM membership, credentials and the transport."""
