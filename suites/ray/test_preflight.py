import pytest

from seatrial.systems import Systems

pytestmark = [pytest.mark.ray, pytest.mark.preflight]


def test_is_reachable(systems: Systems) -> None:
    """Ray answers on each route that the profile gives, and accepts our credentials."""
    systems.preflight("ray")
