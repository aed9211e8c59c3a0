"""Measurements of seatrial itself, on the lab. docs/performance.md and docs/trust.md hold the results."""
