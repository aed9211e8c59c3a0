"""Healthy clusters that differ from the lab's: by their policies, their nodes, and their distribution."""

from seatrial.lab.kubernetes.setups import clusters, dra, policies, sites

SETUPS = [*policies.SETUPS, *clusters.SETUPS, *sites.SETUPS, *dra.SETUPS]
