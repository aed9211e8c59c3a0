"""A stand-in for the MLumina queue, which is private. Only its three routes are copied; its answers are made up."""
