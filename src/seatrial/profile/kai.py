"""The `kai` section."""

from pydantic import Field

from seatrial.kind_names import KindName
from seatrial.profile.fields import FreeForm, LocalFile, SystemSection, Word
from seatrial.profile.kubernetes import ObjectName


class KaiSection(SystemSection):
    """KAI Scheduler."""

    version: Word | None = None
    """The release that should be installed, such as `v0.17.0`; `v0.17` accepts any of its patch releases."""

    queues: list[ObjectName] = Field(default=["default-parent-queue", "default-queue"])
    """The site's own queues. They are only read."""

    canary_queues: list[ObjectName] = Field(default_factory=list)
    """Queues of the site to send one short GPU pod to."""

    admin_queues: list[ObjectName] = Field(default_factory=list)
    """Leaf queues that an admin made from `deploy/queues.yaml`, for a user who may not create queues."""

    workloads: list[LocalFile] = Field(default_factory=list)
    """Files with the site's own manifests. A harmless copy of each workload must be scheduled as a gang."""

    max_workload_pods: int = Field(default=64, ge=1)
    """A workload of `workloads` that has more pods is not submitted, and blocks its check."""

    topologies: list[ObjectName] = Field(default_factory=list)
    """Topologies that must exist, and each have every GPU node. By default all are tried, and may share the nodes."""

    priority_classes: dict[str, int] = Field(
        default={"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
    )
    """The priority classes that must exist, with their values. Where KAI's own four are absent, our pods use these."""

    gpu_sharing: bool = True
    """Whether pods should be able to share a GPU. KAI's chart leaves it off unless `global.gpuSharing` is set."""

    preemption_delay: bool | None = None
    """Whether KAI honours a preemption delay, which keeps our pods from evicting anyone. By default its CRD tells."""

    namespace: ObjectName | None = None
    """KAI's own namespace. By default its Config tells, as for the next three keys."""

    reservation_namespace: ObjectName | None = None
    """Where the pods that hold shared GPUs run."""

    scheduler_name: Word | None = None
    """What a pod gives as `schedulerName`."""

    queue_label: Word | None = None
    """The label that names a pod's queue."""

    node_pool: Word | None = None
    """The `partitionLabelValue` of the shard to test. By default the default shard, or else the one with most GPUs."""

    node_pool_label: Word | None = None
    """The label that puts nodes, queues and pods into a shard. By default KAI's Config tells."""

    kinds: list[KindName] = Field(default_factory=list)
    """The kinds of workload that must work. Another is not applicable where it is absent or not permitted."""

    ray_image: Word | None = None
    """An image with Ray, such as `rayproject/ray:2.52.0-gpu`. With it, a small RayCluster runs GPU tasks."""

    ray_resources: FreeForm = Field(
        default={"requests": {"cpu": "500m", "memory": "2Gi"}, "limits": {"cpu": "2", "memory": "6Gi"}}
    )
    """CPU and memory of each of that cluster's three pods, as `requests` and `limits`."""
