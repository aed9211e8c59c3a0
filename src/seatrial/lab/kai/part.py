"""Installs the KAI stand-in on the lab's Kubernetes."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from seatrial.lab.kai import installation, names
from seatrial.lab.kai.installation import STOCK, Layout
from seatrial.lab.kubernetes.api import Admin, ApiError
from seatrial.lab.kubernetes.objects import Object, condition_of, path_of
from seatrial.lab.part import Part
from seatrial.lab.ports import free_ports

WORKLOAD_FILES = Path(__file__).parent / "workloads"


class Kai(Part):
    name = "kai"
    needs = ("kubernetes",)

    def start(self) -> None:
        cluster = Path(self.others["kubernetes"]["folder"])
        [port] = free_ports(1)
        self.admin = Admin(self.others["kubernetes"]["kubeconfig"])
        self._webhooks_of = partial(installation.webhooks, port, (cluster / "ca.crt").read_bytes())
        self.layout, self.webhooks = STOCK, self._webhooks_of()
        self.undo = ExitStack()
        """What takes a set-up out again."""
        self.spawn("stand-in", [sys.executable, "-m", "seatrial.lab.kai.standin", cluster, str(port)])
        self.restore()

    def restore(self, layout: Layout = STOCK) -> None:
        """Make the installation what it should be, whatever was done to it, and wait until it works."""
        before = self._deployments()
        self.layout, self.webhooks = layout, self._webhooks_of(layout)
        for item in (*installation.foundations(layout), *self._deployments(), *self.webhooks):
            self.admin.put(item)
        self.wait_until(
            "KAI's components", lambda: all(map(self.is_ready, [*layout.components, *names.CONTROLLERS.values()]))
        )
        for item in installation.settings(layout):
            self.wait_until(path_of(item), partial(self._put, item))
        for path in set(map(path_of, before)) - set(map(path_of, self._deployments())):
            self.admin.delete(path)
        self.wait_until("KAI to report itself ready", self._reports_ready)

    def path(self, kind: str, name: str) -> str:
        namespace = self._namespace_of(name) if kind == "Deployment" else ""
        return path_of(installation.make(kind, name, namespace))

    def pods_of(self, component: str) -> list[Object]:
        path = f"/api/v1/namespaces/{self._namespace_of(component)}/pods?labelSelector=app={component}"
        return list(self.admin.get(path)["items"])

    def is_ready(self, component: str) -> bool:
        deployment = self.admin.get(self.path("Deployment", component))
        status = deployment["status"]
        counts = {status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")}
        return counts == {1} and status["observedGeneration"] == deployment["metadata"]["generation"]

    def _namespace_of(self, component: str) -> str:
        return names.CONTROLLER_NAMESPACE if component in names.CONTROLLERS.values() else self.layout.namespace

    def _deployments(self) -> list[Object]:
        own = [installation.deployment(name, self.layout.namespace) for name in self.layout.components]
        return own + installation.controllers()

    def _put(self, item: Object) -> bool:
        try:
            self.admin.put(item)
        except ApiError as error:
            if error.status == 422 and item["kind"] == "PriorityClass":  # its value cannot be edited
                self.admin.delete(path_of(item))
            raise
        return True

    def _reports_ready(self) -> bool:
        items = [
            self.admin.get(self.path(*name)) for name in (("Config", "kai-config"), ("SchedulingShard", "default"))
        ]
        return all(
            ready.get("status") == "True" and ready["observedGeneration"] == item["metadata"]["generation"]
            for item in items
            for ready in [condition_of(item, "Ready")]
        )

    def stop(self) -> None:
        """The cluster may stay, and must not be left calling webhooks that are gone."""
        for item in (*self.webhooks, *self._deployments()):
            self.admin.delete(path_of(item))

    def profile(self) -> dict[str, Any]:
        return {
            "kai": {
                "stand_in": True,
                "simulated_gpus": True,
                "version": names.VERSION,
                "canary_queues": ["default-queue"],
                "workloads": [str(WORKLOAD_FILES / "gang-job.yaml")],
            }
        }

    def facts(self) -> dict[str, Any]:
        return {"kubeconfig": self.others["kubernetes"]["kubeconfig"]}


PART = Kai
