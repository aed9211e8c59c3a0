import pytest

from seatrial.systems import Systems

pytestmark = [pytest.mark.kai, pytest.mark.preflight]


def test_is_reachable(systems: Systems) -> None:
    """The API server answers, accepts our credentials, and serves KAI's API."""
    systems.preflight("kai")
