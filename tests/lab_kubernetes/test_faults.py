import re
from pathlib import Path

from seatrial.lab import kai
from seatrial.lab.faults import faults_of


def test_the_stand_in_plays_exactly_the_faults_that_change_nothing():
    source = "".join(path.read_text() for path in Path(kai.__file__).parent.glob("*.py"))

    played = set(re.findall(r'is_broken\("([\w-]+)"\)', source))
    in_a_manifest = {"kai-workload-is-no-gang"}
    assert played == {fault.name for fault in faults_of("kai") if not fault.apply} - in_a_manifest
