"""Real Ray: a head and two workers on loopback."""
