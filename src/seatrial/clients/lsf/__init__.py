"""LSF through its text commands, which IBM's 10.1.0.0, its fix packs and volclava have in common."""

from seatrial.clients.lsf.client import Lsf

__all__ = ["Lsf"]
