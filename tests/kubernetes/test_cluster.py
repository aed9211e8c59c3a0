"""The client against the lab's real API server."""

from contextlib import closing

import pytest

from seatrial import evidence
from seatrial.clients.kubernetes.system import connect
from seatrial.errors import CannotRun, Failed

pytestmark = pytest.mark.lab


def test_pods_run_answer_and_are_found_again_without_local_state(lab, make_run):
    site = {"kubernetes": lab("kubernetes")["kubernetes"]}
    with closing(connect(make_run(site))) as cluster, closing(connect(make_run(site))) as cleaner:
        try:
            node = next(name for name, free in cluster.free_gpus().items() if free >= 2)
            outcome = cluster.run_on(node, "nvidia-smi -L; exit 3", gpus=2)
            assert (outcome.exit_code, outcome.log.count("GPU-")) == (3, 2)

            with pytest.raises(CannotRun, match="cannot pull the image"):
                cluster.run_on(node, "true", image="registry.invalid/base:1")

            pod = cluster.start_on(node, "sleep 2; echo done; sleep 600")
            evidence.take_calls()
            pod.wait_until_running()
            assert not evidence.take_calls()
            answer = cluster.exec(pod.namespace, pod.name, ["sh", "-c", "echo out; echo err >&2; exit 4"])
            assert (answer.exit_code, answer.log, answer.errors) == (4, "out\n", "err\n")
            with pytest.raises(Failed, match="did not finish within"):
                cluster.exec(pod.namespace, pod.name, ["sleep", "5"], within=0.5)
        finally:
            left = [thing for thing in cleaner.leftovers() if cluster.run.id in thing.name]
            cleaner.remove(left)
        assert set(left) == set(cluster.run.ledger.pending())
        assert not [thing for thing in cleaner.leftovers() if cluster.run.id in thing.name]
