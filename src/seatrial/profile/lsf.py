"""The `lsf` section."""

from seatrial.profile.fields import SystemSection, Word


class LsfSection(SystemSection):
    """LSF, through a login host."""

    host: Word
    """The login host, as testinfra names it."""
