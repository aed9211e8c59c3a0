import pytest

from seatrial.clients.kai.ray_cluster import read_events
from seatrial.errors import CannotRun, DidNotFinish

FAILED = '\n@seatrial {"event": "failed", "program": "%s", "status": %d}\n'


def test_events_are_found_among_rays_own_output():
    log = '\x1b[33m(raylet)\x1b[0m slow\n@seatrial {"event": "jo(raylet) cut in}\n@seatrial {"event": "joined"}\n'
    assert read_events(log, "gpu-1") == [{"event": "joined"}]


@pytest.mark.parametrize(
    ("said", "program", "status", "error"),
    [
        ("bash: line 1: ray: command not found", "ray start", 127, CannotRun),
        ("bash: /home/ray/anaconda3/bin/ray: Permission denied", "ray start", 126, CannotRun),
        ("ModuleNotFoundError: No module named 'ray'", "python3", 1, CannotRun),
        ("Exception: The current node timed out during startup", "ray start", 1, DidNotFinish),
    ],
)
def test_a_wrong_image_is_told_from_a_ray_that_fails(said, program, status, error):
    with pytest.raises(error) as raised:
        read_events(said + FAILED % (program, status), "gpu-1")
    assert raised.value.reason == f"`{program}` ended with status {status} on gpu-1: {said}"
