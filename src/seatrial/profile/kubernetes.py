"""The `kubernetes` section."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field, model_validator

from seatrial.profile.fields import FreeForm, LocalFile, Section, SystemSection, Word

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


class KubernetesSection(SystemSection):
    """A Kubernetes cluster."""

    kubeconfig: LocalFile
    """The kubeconfig file."""

    context: Word
    """The context in it. The current context is never used."""

    namespace: ObjectName | None = None
    """An existing namespace to work in. By default each run makes its own, and removes it."""

    namespace_labels: dict[str, str] = Field(default_factory=dict)
    """Labels for the namespace that a run makes. It enforces the `restricted` Pod Security level unless set here."""

    image: Word = "docker.io/library/ubuntu:24.04"
    """The image of our pods. It needs a POSIX shell, and `nvidia-smi` on GPU nodes, which the runtime usually adds."""

    pull_secrets: list[ObjectName] = Field(default_factory=list)
    """Image pull secrets in `namespace`."""

    tolerations: list[Toleration] = Field(default_factory=list)
    """Taints to tolerate, besides the one named after `gpu_resource`."""

    node_selector: dict[str, str] = Field(default_factory=dict)
    """Only nodes with these labels are used and counted."""

    ignore_nodes: list[Word] = Field(default_factory=list)
    """Nodes that are neither judged nor given pods. `*` and `?` match as in file names."""

    runtime_class: ObjectName | None = None
    """The RuntimeClass of our pods."""

    labels: dict[str, str] = Field(default_factory=dict)
    """Further labels for everything that a run creates."""

    annotations: dict[str, str] = Field(default_factory=dict)
    """Further annotations for our pods, such as one that keeps a sidecar out."""

    resources: FreeForm = Field(default={"requests": {"cpu": "10m", "memory": "32Mi"}})
    """CPU and memory of our containers, as `requests` and `limits`."""

    run_as_user: Annotated[int, Field(gt=0)] | Literal["auto"] = 65534
    """The user id in our pods. `auto` leaves it to the image or to admission, as OpenShift needs."""

    gpu_resource: Word = "nvidia.com/gpu"
    """The resource name of a GPU."""

    list_gpus: Word = "nvidia-smi -L"
    """A shell command that prints the UUID (`GPU-...`) of each GPU that a container was given."""

    def ignores(self, node: str) -> bool:
        return any(fnmatchcase(node, pattern) for pattern in self.ignore_nodes)

    @model_validator(mode="after")
    def _settings_agree(self) -> "KubernetesSection":
        if self.pull_secrets and not self.namespace:
            raise ValueError("pull_secrets needs namespace: a namespace that the run makes holds no secrets")
        if not all(key in ("requests", "limits") and isinstance(part, dict) for key, part in self.resources.items()):
            raise ValueError("resources takes requests and limits, such as {requests: {cpu: 100m}}")
        return self
