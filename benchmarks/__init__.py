"""Measurements of seatrial itself, on the lab. docs/evidence.md holds the results."""
