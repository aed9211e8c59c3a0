"""The checks, a folder per system."""
