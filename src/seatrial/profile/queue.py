"""The `queue` section."""

from seatrial.profile.fields import HttpUrl, TokenSection


class QueueSection(TokenSection):
    """The MLumina queue in front of Ray."""

    url: HttpUrl
    """The service's address, such as `http://ray-head.example:8264`."""
