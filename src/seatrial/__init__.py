"""Acceptance checks for GPU clusters."""

from seatrial import _moved

__version__ = "0.1.0"

_moved.install()
