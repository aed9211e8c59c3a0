"""The objects that make the cluster look as it does with KAI installed."""

from base64 import b64encode
from dataclasses import dataclass, field

from seatrial.lab.kai import names
from seatrial.lab.kubernetes.nodes import CPU_NODE, RACK_LABEL, service_account
from seatrial.lab.kubernetes.objects import Object, plural

_TEXT, _WHOLE, _NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _record(**fields: Object) -> Object:
    return {"type": "object", "properties": fields}


_SHARE = _record(quota=_NUMBER, limit=_NUMBER, overQuotaWeight=_NUMBER)
_SPECS: dict[str, Object] = {
    "Queue": _record(
        displayName=_TEXT,
        parentQueue=_TEXT,
        priority=_WHOLE,
        preemptMinRuntime=_TEXT,
        reclaimMinRuntime=_TEXT,
        resources=_record(gpu=_SHARE, cpu=_SHARE, memory=_SHARE),
    ),
    "PodGroup": _record(
        minMember=_WHOLE,
        minSubGroup=_WHOLE,
        subGroups={"type": "array", "items": _ANYTHING},
        queue=_TEXT,
        priorityClassName=_TEXT,
        preemptibility=_TEXT,
        preemptionDelay=_TEXT,
        stalenessGracePeriod=_TEXT,
        markUnschedulable={"type": "boolean"},
        topologyConstraint=_ANYTHING,
    ),
    "BindRequest": _ANYTHING,
    "Config": _ANYTHING,
    "SchedulingShard": _ANYTHING,
    "Topology": _ANYTHING,
    **dict.fromkeys(names.CONTROLLERS, _ANYTHING),
}


@dataclass(frozen=True)
class Layout:
    """What an admin chooses at the install. `settings` are further keys of the Config's `global` part."""

    namespace: str = names.NAMESPACE
    scheduler_name: str = names.SCHEDULER_NAME
    reservations: str = names.RESERVATIONS
    settings: Object = field(default_factory=dict)

    @property
    def components(self) -> list[str]:
        return [f"{self.scheduler_name}-default" if name == names.SCHEDULER else name for name in names.COMPONENTS]


STOCK = Layout()


def make(kind: str, name: str, namespace: str = "", **fields: object) -> Object:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": names.API_VERSIONS[kind], "kind": kind, "metadata": metadata, **fields}


def foundations(layout: Layout = STOCK) -> list[Object]:
    """What the rest needs to be there: definitions, namespaces and their accounts."""
    namespaces = (layout.namespace, layout.reservations, names.CONTROLLER_NAMESPACE)
    return [
        *map(definition, _SPECS),
        *({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in namespaces),
        *map(service_account, namespaces),
    ]


def settings(layout: Layout = STOCK) -> list[Object]:
    renamed = {} if layout.scheduler_name == names.SCHEDULER_NAME else {"schedulerName": layout.scheduler_name}
    config = {
        "namespace": layout.namespace,
        "global": {"queueLabelKey": names.QUEUE_LABEL, "replicaCount": 1, **renamed, **layout.settings},
        "admission": {"gpuSharing": True, "queueLabelSelector": False, "gpuFractionRuntimeClassName": "nvidia"},
        "binder": {"resourceReservation": {"namespace": layout.reservations, "appLabel": names.RESERVATIONS}},
    }
    shard = {"partitionLabelValue": "", "placementStrategy": {"cpu": "binpack", "gpu": "binpack"}}
    shares = {resource: {"quota": 0, "limit": -1, "overQuotaWeight": 1} for resource in ("cpu", "gpu", "memory")}
    return [
        make("Config", "kai-config", spec=config),
        make("SchedulingShard", "default", spec=shard),
        make("Queue", "default-parent-queue", spec={"resources": shares}),
        make("Queue", "default-queue", spec={"parentQueue": "default-parent-queue", "resources": shares}),
        topology("racks", RACK_LABEL, "kubernetes.io/hostname"),
        *(make("PriorityClass", name, value=value) for name, value in names.PRIORITIES.items()),
    ]


def topology(name: str, *levels: str) -> Object:
    return make("Topology", name, spec={"levels": [{"nodeLabel": level} for level in levels]})


def deployment(name: str, namespace: str = names.NAMESPACE) -> Object:
    """Its pod runs no process. The stand-in plays a component for as long as that pod is ready."""
    program = "scheduler" if "scheduler" in name else name.removeprefix("kai-").replace("-", "")
    container: Object = {"name": program, "image": f"lab.example/kai/{program}:{names.VERSION}"}
    if name == names.OPERATOR:
        container["env"] = [{"name": "MS_TAG", "value": names.VERSION}]
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"nodeName": CPU_NODE, "containers": [container]},
    }
    spec = {
        "replicas": 1,
        "revisionHistoryLimit": 0,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": {"app": name}},
        "template": template,
    }
    item = make("Deployment", name, namespace, spec=spec)
    item["metadata"]["labels"] = {"app": name}
    return item


def controllers() -> list[Object]:
    return [deployment(name, names.CONTROLLER_NAMESPACE) for name in names.CONTROLLERS.values()]


def webhooks(port: int, authority: bytes, layout: Layout = STOCK) -> list[Object]:
    def configuration(name: str, hook: str, kind: str, *, mutating: bool = False) -> Object:
        group, _, version = names.API_VERSIONS[kind].rpartition("/")
        operations = ["CREATE"] if mutating else ["CREATE", "UPDATE"]
        url = f"https://127.0.0.1:{port}/{'mutate' if mutating else 'validate'}/{kind}"
        webhook: Object = {
            "name": hook,
            "clientConfig": {"url": url, "caBundle": b64encode(authority).decode()},
            "rules": [
                {"apiGroups": [group], "apiVersions": [version], "resources": [plural(kind)], "operations": operations}
            ],
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "sideEffects": "None",
        }
        if kind == "Pod":
            ours = f"object.spec.schedulerName == '{layout.scheduler_name}'"
            spared = {"key": "kubernetes.io/metadata.name", "operator": "NotIn"}
            webhook["matchConditions"] = [{"name": "kai-pods", "expression": ours}]
            webhook["namespaceSelector"] = {
                "matchExpressions": [spared | {"values": ["kube-system", layout.namespace]}],
                "matchLabels": layout.settings.get("namespaceLabelSelector", {}),
            }
        return {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"{'Mutating' if mutating else 'Validating'}WebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [webhook],
        }

    return [
        configuration("mutating-kai-admission", "admission.kai-scheduler.svc", "Pod", mutating=True),
        configuration("validating-kai-admission", "admission.kai-scheduler.svc", "Pod"),
        configuration("kai-queue-validation-v2", "queue-validation.kai.scheduler", "Queue"),
        configuration("kai-podgroup-validation-v2alpha2", "podgroup-validation.kai.scheduler", "PodGroup"),
    ]


def definition(kind: str) -> Object:
    group, version = names.API_VERSIONS[kind].split("/")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _record(spec=_SPECS[kind], status=_ANYTHING)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural(kind)}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if kind in ("PodGroup", "BindRequest", *names.CONTROLLERS) else "Cluster",
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [served],
        },
    }
