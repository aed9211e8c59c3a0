"""Site profiles: which systems a site has, how to reach them, and what to expect of them."""

from seatrial.profile.loading import find_profile, load_profile, parse_profile
from seatrial.profile.model import Profile

__all__ = ["Profile", "find_profile", "load_profile", "parse_profile"]
