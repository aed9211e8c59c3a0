"""The `gpus` section."""

from seatrial.profile.fields import Section


class GpusSection(Section):
    """What to expect of the GPU hardware."""
