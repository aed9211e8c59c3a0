import pytest

from seatrial.suites.fleet import *  # noqa: F403

pytestmark = [pytest.mark.slurm, pytest.mark.gpu]
