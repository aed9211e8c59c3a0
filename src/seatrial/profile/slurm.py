"""The `slurm` section."""

from seatrial.profile.fields import SystemSection, Word


class SlurmSection(SystemSection):
    """Slurm, through a login host."""

    host: Word
    """The login host, as testinfra names it."""
