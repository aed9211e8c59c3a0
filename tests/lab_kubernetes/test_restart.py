"""A healthy cluster is accepted though its API server is killed and restarted in mid-run."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from seatrial import naming, waiting
from seatrial.lab import visiting
from seatrial.lab.kubernetes.api import Admin
from seatrial.lab.proving import run_suite

pytestmark = pytest.mark.lab

CHECKS = ["kai/test_priority.py", "kai/test_queues.py"]


def test_a_restart_of_the_api_server_fails_no_check(lab, record):
    lab("kai")
    admin = Admin(visiting.status()["kubernetes"]["facts"]["kubeconfig"])

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_suite, CHECKS)
        waiting.wait(
            "the run's first pod",
            lambda: running.done() or admin.get(f"/api/v1/pods?labelSelector={naming.RUN_LABEL}")["items"],
            within=120,
            pause=lambda _: waiting.sleep(0.05),
        )
        try:
            visiting.put_in("kubernetes-api-down")
        finally:
            visiting.mend(["kubernetes"])
        run = running.result()

    assert [(check.id, check.reason) for check in run.checks if check.outcome != "passed"] == []
    assert run.verdict == "accepted"
    assert any(check.retries for check in run.checks)
    assert admin.get(f"/apis/scheduling.run.ai/v2/queues?labelSelector={naming.RUN_LABEL}={run.run}")["items"] == []
