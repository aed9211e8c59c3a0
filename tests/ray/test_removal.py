"""Stopping jobs and deleting their records."""

import time

import pytest

from seatrial import evidence
from seatrial.clients.ray import removal
from seatrial.errors import Failed
from seatrial.ledger import Thing

JOB = Thing("ray", "job", "a")


@pytest.fixture
def ray_with(connect, serve):
    """`ray_with(describe)` gives a Ray whose one job is `describe(changes)`, and the changes asked of it."""

    def make(describe, *settings):
        changes = []

        def answer(request):
            if request.command != "GET":
                changes.append(request.command)
            return (404, "") if "DELETE" in changes else (200, describe(changes))

        return connect({"ray": {"dashboard": serve(answer)}}, *settings)["ray"], changes

    return make


def test_a_stop_that_ray_dropped_is_repeated(ray_with):
    long_ago = 1000 * (time.time() - 60)
    ray, changes = ray_with(lambda changes: {"status": "STOPPED" if changes[1:] else "PENDING", "end_time": long_ago})
    ray.remove([JOB])
    assert changes == ["POST", "POST", "DELETE"]


def test_a_job_that_will_not_stop_is_reported(ray_with, monkeypatch):
    monkeypatch.setattr(removal, "SETTLING", 0.1)
    ray, _ = ray_with(lambda _: {"status": "PENDING"}, "timeouts.cleanup=1s")
    with pytest.raises(Failed, match="a is PENDING, 1s after Ray was told to stop it"):
        ray.remove([JOB])


def test_a_check_leaves_a_fresh_record_to_the_end_of_the_run(ray_with, monkeypatch):
    ray, changes = ray_with(lambda _: {"status": "SUCCEEDED", "end_time": 1000 * time.time()})
    ray.remove([JOB])
    assert changes == []
    assert ray.run.ledger.shared() == [Thing("ray", "job record", "a")]

    evidence.end()
    monkeypatch.setattr(removal, "SETTLING", 0.3)
    ray.remove(ray.run.ledger.shared())
    assert changes == ["DELETE"]
