"""Slurm, through its commands on a login host."""

from seatrial.clients.slurm.client import Slurm

__all__ = ["Slurm"]
