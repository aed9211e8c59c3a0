"""Slurm, through its commands on a login host."""
