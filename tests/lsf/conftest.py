import json
from pathlib import Path

import pytest

from seatrial.clients.shell import Result


@pytest.fixture(scope="session")
def recordings():
    """What volclava 2.2 answered, by the name of each recording."""
    lines = (Path(__file__).parent / "data/volclava.jsonl").read_text().splitlines()
    return {entry["name"]: entry for entry in map(json.loads, lines)}


@pytest.fixture
def recorded(recordings):
    def result(name):
        entry = recordings[name]
        return Result(" ".join(entry["argv"]), entry["rc"], entry["stdout"], entry["stderr"])

    return result
