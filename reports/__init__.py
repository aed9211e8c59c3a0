"""What turns a run's record into reports."""

from seatrial.reports.folder import prepare, write_all

__all__ = ["prepare", "write_all"]
