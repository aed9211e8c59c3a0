import secrets

import pytest

from seatrial import waiting
from seatrial.lab import visiting
from seatrial.lab.kubernetes.api import Admin, ApiError
from seatrial.lab.kubernetes.nodes import service_account
from seatrial.lab.kubernetes.objects import GPU, dig, path_of

PATIENCE = 60


class Sandbox:
    """A namespace on the lab's cluster."""

    def __init__(self):
        self.facts = visiting.status()["kubernetes"]["facts"]
        self.admin = Admin(self.facts["kubeconfig"])
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.made = []
        self.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        self.admin.put(service_account(self.namespace))

    def put(self, item):
        self.made.append(self.admin.put(item))
        return self.made[-1]

    def manifest(self, script="exec sleep 600", *, gpus=0, container=(), metadata=(), **spec):
        main = {"name": "main", "image": "box:1", "command": ["sh", "-c", script], **dict(container)}
        if gpus:
            main["resources"] = {"limits": {GPU: str(gpus)}}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"p{secrets.token_hex(3)}", "namespace": self.namespace, **dict(metadata)},
            "spec": {"containers": [main], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1, **spec},
        }

    def pod(self, *arguments, **options):
        return self.put(self.manifest(*arguments, **options))

    def find(self, item):
        try:
            return self.admin.get(path_of(item))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def until(self, item, holds):
        return waiting.wait(path_of(item), lambda: self.find(item), holds, within=PATIENCE)

    def until_phase(self, pod, phase):
        return self.until(pod, lambda now: dig(now, "status", "phase") == phase)

    def until_gone(self, item):
        self.until(item, lambda now: now is None)

    def log(self, pod, query=""):
        return waiting.wait("a log", lambda: self.admin.get(f"{path_of(pod)}/log{query}"), within=PATIENCE)

    def close(self):
        for item in reversed(self.made):
            self.admin.delete(path_of(item))
        for item in self.made:
            if item["kind"] == "Pod":
                self.until_gone(item)


@pytest.fixture
def sandbox(lab, record):
    lab("kai")
    sandbox = Sandbox()
    yield sandbox
    sandbox.close()
