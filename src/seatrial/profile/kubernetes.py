"""The `kubernetes` section."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticKnownError

from seatrial.profile.fields import FreeForm, LocalFile, Section, SystemSection, Word

PYTHON_IMAGE = "docker.io/library/python:3.13-slim"
"""For sweeps and workloads, if the profile names no image. It has glibc, which NVIDIA's libraries need."""

_OURS = {
    "pod_spec": ("nodeName", "containers", "restartPolicy", "activeDeadlineSeconds", "priorityClassName"),
    "container_spec": ("name", "image", "command", "args", "resources"),
}

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)]


class Toleration(Section):
    """A taint that our pods tolerate."""

    key: str = ""
    """The taint's key. Empty matches every key."""

    operator: Literal["Equal", "Exists"] | None = None
    """By default `Equal` if there is a value, else `Exists`."""

    value: str = ""
    """The taint's value."""

    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    """The taint's effect. Empty matches every effect."""

    @property
    def any_value(self) -> bool:
        return self.operator == "Exists" or (self.operator is None and not self.value)


class BetweenNodes(Section):
    """What pods need to use the fabric. Only workloads with `between_nodes` get it, as the fabric checks do."""

    resources: FreeForm = Field(default_factory=dict)
    """Further resources for each pod, such as `{rdma/ib: 1}`, `{vpc.amazonaws.com/efa: 32}` or `{memory: 64Gi}`."""

    annotations: dict[str, str] = Field(default_factory=dict)
    """Further annotations, such as `k8s.v1.cni.cncf.io/networks` for SR-IOV."""

    capabilities: list[Word] = Field(default_factory=list)
    """Such as `[IPC_LOCK]`. They work only for root, so these pods run as root unless `run_as_user` is set."""

    pod_spec: FreeForm = Field(default_factory=dict)
    """Merged into these pods' `spec`, such as `{hostNetwork: true}` or further `volumes`."""

    container_spec: FreeForm = Field(default_factory=dict)
    """Merged into these pods' container, such as further `volumeMounts`."""

    @model_validator(mode="after")
    def _leaves_our_fields(self) -> "BetweenNodes":
        _refuse_our_fields(self)
        return self


class KubernetesSection(SystemSection):
    """A Kubernetes cluster."""

    in_cluster: bool = False
    """seatrial runs in a pod of this cluster, and signs in as the pod's service account."""

    kubeconfig: LocalFile | None = Field(default=None, validate_default=True)
    """The kubeconfig file. It is needed unless `in_cluster` is set."""

    context: Word | None = Field(default=None, validate_default=True)
    """The context in the kubeconfig, which must be named. The current context is never used."""

    namespace: ObjectName | None = None
    """An existing namespace to work in. By default each run makes its own, and removes it."""

    namespace_labels: dict[str, str] = Field(default_factory=dict)
    """Labels for the namespace that a run makes. Its Pod Security is `restricted`, unless RDMA needs more."""

    image: Word = "docker.io/library/ubuntu:24.04"
    """The image of our pods, with a POSIX shell. Without it or `gpus.image`, sweeps first try `python:3.13-slim`."""

    pull_secrets: list[ObjectName] = Field(default_factory=list)
    """Image pull secrets in `namespace`."""

    tolerations: list[Toleration] = Field(default_factory=list)
    """Taints to tolerate, besides the one named after `gpu_resource`."""

    node_selector: dict[str, str] = Field(default_factory=dict)
    """Only nodes with these labels are used and counted."""

    ignore_nodes: list[Word] = Field(default_factory=list)
    """Nodes that are neither judged nor given pods. `*` and `?` match as in file names."""

    runtime_class: ObjectName | None = None
    """The RuntimeClass of our pods. On k3s, RKE2, k0s and Talos it is `nvidia` by default, if there is such a class."""

    labels: dict[str, str] = Field(default_factory=dict)
    """Further labels for everything that a run creates."""

    annotations: dict[str, str] = Field(default_factory=dict)
    """Further annotations for our pods, such as one that keeps a sidecar out."""

    resources: FreeForm = Field(default={"requests": {"cpu": "10m", "memory": "32Mi"}})
    """CPU and memory of our containers, as `requests` and `limits`. The default gives way to the site's rules."""

    run_as_user: Annotated[int, Field(gt=0)] | Literal["auto"] = 65534
    """The user id in our pods. `auto` leaves it to the image or to admission; on OpenShift that is the default."""

    gpu_resource: Word = "nvidia.com/gpu"
    """The resource name of a GPU."""

    dra: bool | None = None
    """Whether GPUs are given out through DRA. By default it is tested if a node uses it and the user may claim."""

    dra_driver: ObjectName = "gpu.nvidia.com"
    """The DRA driver that publishes the GPUs."""

    device_class: ObjectName | None = None
    """The DeviceClass of our claims. By default the driver's name, or `mig.nvidia.com` where a node has only MIG."""

    list_gpus: Word = "nvidia-smi -L"
    """A shell command that prints the UUID (`GPU-...`) of each GPU that a container was given."""

    gpus_per_pod: int | None = Field(default=None, ge=1)
    """The most GPUs that a sweep asks for in one pod, where kubelets refuse more. Other cards are then not proven."""

    sliced_nodes: list[Word] = Field(default_factory=list)
    """Nodes whose GPUs are time-sliced though no label says so. `*` and `?` match as in file names."""

    place_by: Literal["node_name", "scheduler"] = "node_name"
    """How a pod gets to its node. By default the scheduler is used only if the site refuses `nodeName`."""

    priority_class: ObjectName | None = None
    """The PriorityClass of our pods, where a policy demands one. Name a low one. KAI's pods keep their own."""

    pod_spec: FreeForm = Field(default_factory=dict)
    """Merged into each pod's `spec`, for what else a policy demands, such as `{serviceAccountName: tests}`."""

    container_spec: FreeForm = Field(default_factory=dict)
    """Merged into each pod's container, such as `{imagePullPolicy: Always}`."""

    between_nodes: BetweenNodes = Field(default_factory=BetweenNodes)
    """What pods need for RDMA. They always get shared memory on `/dev/shm`."""

    def ignores(self, node: str) -> bool:
        return any(fnmatchcase(node, pattern) for pattern in self.ignore_nodes)

    @field_validator("kubeconfig", "context")
    @classmethod
    def _one_way_to_sign_in(cls, value: object, info: ValidationInfo) -> object:
        if value is None and info.data.get("in_cluster") is False:
            raise PydanticKnownError("missing")
        if value is not None and info.data.get("in_cluster"):
            raise ValueError("cannot be given with in_cluster. Remove it or, if it is inherited, give it no value")
        return value

    @model_validator(mode="after")
    def _settings_agree(self) -> "KubernetesSection":
        if self.pull_secrets and not self.namespace:
            raise ValueError("pull_secrets needs namespace: a namespace that the run makes holds no secrets")
        if not all(key in ("requests", "limits") and isinstance(part, dict) for key, part in self.resources.items()):
            raise ValueError("resources takes requests and limits, such as {requests: {cpu: 100m}}")
        if (self.priority_class or "").startswith("system-"):
            raise ValueError("priority_class cannot be a system class: a kubelet would evict other pods for ours")
        _refuse_our_fields(self)
        return self


def _refuse_our_fields(section: Section) -> None:
    for key, fields in _OURS.items():
        if taken := [name for name in fields if name in getattr(section, key)]:
            raise ValueError(f"{key} cannot set {taken[0]}: seatrial sets it, or another key does")
