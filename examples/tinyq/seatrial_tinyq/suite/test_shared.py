"""The checks that every system has: its preflight and, as its entry says `fleet=True`, the fleet checks."""

import seatrial

globals().update(seatrial.shared_checks("tinyq"))
