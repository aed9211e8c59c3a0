"""Turns an object that was not admitted into a typed error: the cluster's fault, or our request's."""

import re
from typing import TYPE_CHECKING

from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.errors import DidNotStart, NotAllowed, Trouble

if TYPE_CHECKING:
    from seatrial.profile.kubernetes import KubernetesSection

_CLUSTER_IS_BROKEN = {
    r"failed calling webhook": "Look at the pods behind that webhook, and at its certificate.",
    r"GPU sharing is disabled": "Install KAI with global.gpuSharing=true, or set kai.gpu_sharing: false.",
    r"no PriorityClass": "KAI's chart makes its priority classes; see whether they were switched off or removed.",
    r'RuntimeClass "[^"]*" not found': "Create that RuntimeClass, or correct KAI's setting.",
    r'webhook "[^"]*(run\.ai|kai[.-]scheduler)[^"]*" denied': "Look at the log of KAI's admission pod.",
}
_KEYS = {
    r"exceeded quota.*resource\.k8s\.io": "Raise the namespace's ResourceQuota for DRA, or lower gpu_budget.",
    r"exceeded quota": "Raise the namespace's ResourceQuota, or fit gpu_budget and kubernetes.resources to it.",
    r"insufficient quota to match these scopes": "Set kubernetes.priority_class to one that has a quota here.",
    r"failed quota|per (Container|Pod)": "Set the requests and limits that the site asks for in kubernetes.resources.",
    r"violates PodSecurity": "Take out of kubernetes.between_nodes and pod_spec what that level forbids, or set "
    "kubernetes.namespace to one that allows it.",
    r"security context constraint|runAsUser": "Set kubernetes.run_as_user; OpenShift needs `auto`.",
    r"namespaces? \S+ (not found|because it is being terminated)": "Check kubernetes.namespace.",
}
_LIKELY_KEYS = {  # a policy's words are the site's own, so these only guess
    r"label": "kubernetes.labels",
    r"annotat": "kubernetes.annotations",
    r"image|registr|repo": "kubernetes.image (and gpus.image, if that is set)",
    r"device.?class": "kubernetes.device_class",
    r"priority": "kubernetes.priority_class",
    r"node.?name": "kubernetes.place_by",
    r"\blimits?\b|\brequests\b": "kubernetes.resources",
    r"tolerat": "kubernetes.tolerations",
    r"runtime.?class": "kubernetes.runtime_class",
    r"node.?selector": "kubernetes.node_selector",
}
_ANY_POLICY = (
    "Set what the policy asks for in kubernetes.labels, annotations, image, resources, priority_class, pod_spec or "
    "container_spec, or set kubernetes.namespace to one that it exempts."
)


def not_admitted(what: str, message: str, section: "KubernetesSection", *, status: int, node: str = "") -> Trouble:
    """`NotAllowed` for a quota or a policy of the site, and `DidNotStart` if admission itself is broken."""
    reason = f"{what} was not admitted: {message}"
    if f'RuntimeClass "{section.runtime_class}" not found' in message:
        return NotAllowed(reason, hint="Create that RuntimeClass, or correct kubernetes.runtime_class.", node=node)
    if f"no PriorityClass with name {section.priority_class} " in message:
        return NotAllowed(reason, hint="Create that PriorityClass, or correct kubernetes.priority_class.", node=node)
    if (hint := _hint(_CLUSTER_IS_BROKEN, message)) or status >= 500:
        return DidNotStart(reason, hint=hint, node=node)
    likely = [key for pattern, key in _LIKELY_KEYS.items() if re.search(pattern, message, re.IGNORECASE)]
    guess = f"See {' and '.join(likely)}. " if likely else ""
    return NotAllowed(reason, hint=_hint(_KEYS, message) or guess + _ANY_POLICY, node=node)


def no_namespace(refusal: Forbidden | Refused, section: "KubernetesSection") -> Trouble:
    """The error for the run's own namespace."""
    if isinstance(refusal, Forbidden):
        return NotAllowed(refusal.reason, hint="Set kubernetes.namespace to one that you may use.")
    trouble = not_admitted("the run's namespace", refusal.message, section, status=refusal.status)
    if isinstance(trouble, NotAllowed):
        trouble.hint = "Set kubernetes.namespace to one that you may use, or kubernetes.namespace_labels."
    return trouble


def _hint(hints: dict[str, str], message: str) -> str:
    return next((hint for pattern, hint in hints.items() if re.search(pattern, message)), "")
