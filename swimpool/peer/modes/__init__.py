"""What differs between the peers of private, directory and network runs. Each gets one `Mode`."""
