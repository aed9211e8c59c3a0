"""The `kai` section."""

from seatrial.profile.fields import SystemSection


class KaiSection(SystemSection):
    """KAI Scheduler."""
