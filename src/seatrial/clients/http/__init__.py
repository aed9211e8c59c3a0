"""What the clients of HTTP services share."""
