"""A cluster on one Linux machine, for a first run, for writing checks, and for proving that checks can fail."""
