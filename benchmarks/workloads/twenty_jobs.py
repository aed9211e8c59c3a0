"""A site's own check, for `seatrial run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import pytest

from seatrial.clients.batch import BatchSystem, JobSpec

if TYPE_CHECKING:
    from seatrial.systems import Systems


@pytest.mark.slurm
def test_twenty_jobs_answer(systems: Systems) -> None:
    jobs = cast("BatchSystem", systems["slurm"]).jobs()
    outcomes = jobs.finish(jobs.submit_all([JobSpec("bench", f"echo $(({n} * 7))") for n in range(20)]))
    assert all(outcome.ok and str(n * 7) in outcome.stdout.split() for n, outcome in enumerate(outcomes))
