"""The `ray` section."""

from seatrial.profile.fields import HttpUrl, TokenSection


class RaySection(TokenSection):
    """A Ray cluster."""

    dashboard: HttpUrl | None = None
    """The dashboard, which serves the Jobs REST API."""
