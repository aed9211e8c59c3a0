"""The checks of nodes, written once for every system that has a launcher."""
