"""Ways in which a cluster cannot be reached."""

import signal

from seatrial.lab.faults import Fault
from seatrial.lab.kubernetes import credentials
from seatrial.lab.kubernetes.part import Kubernetes

PREFLIGHT = ("kubernetes/test_preflight.py::test_is_reachable",)
QUICK = ("timeouts.call=2s", "timeouts.retry=1s")


def _trust_a_stranger(part: Kubernetes) -> None:
    stranger = part.folder / "stranger"
    stranger.mkdir(exist_ok=True)
    credentials.issue(stranger)
    part.write_kubeconfig(authority=stranger / "ca.crt")


FAULTS = [
    Fault(
        "kubernetes-api-down",
        "the API server is stopped",
        PREFLIGHT,
        "refused",
        apply=lambda part: part.end("kube-apiserver"),
        mend=Kubernetes.start_control_plane,
        settings=QUICK,
    ),
    Fault(
        "kubernetes-api-silent",
        "the API server accepts connections and never answers",
        PREFLIGHT,
        "not answer|no answer",
        apply=lambda part: part.children["kube-apiserver"].send_signal(signal.SIGSTOP),
        mend=lambda part: part.children["kube-apiserver"].send_signal(signal.SIGCONT),
        settings=QUICK,
    ),
    Fault(
        "kubernetes-token-revoked",
        "the kubeconfig's token is no longer accepted",
        PREFLIGHT,
        "401",
        apply=lambda part: part.write_kubeconfig(token="revoked-token"),
        mend=Kubernetes.write_kubeconfig,
    ),
    Fault(
        "kubernetes-wrong-certificate",
        "the API server's certificate is not from the authority in the kubeconfig",
        PREFLIGHT,
        "certificate",
        apply=_trust_a_stranger,
        mend=Kubernetes.write_kubeconfig,
    ),
]
