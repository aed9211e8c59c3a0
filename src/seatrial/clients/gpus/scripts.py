"""Builds the scripts that run on nodes, and takes their output apart."""

from seatrial.scripts import Part, part, script, source

__all__ = ["Part", "part", "script", "source"]
