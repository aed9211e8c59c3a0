"""The names by which KAI is known."""

VERSION = "v0.17.0-stand-in"
NAMESPACE = "kai-scheduler"
SCHEDULER_NAME = "kai-scheduler"
RESERVATIONS = "kai-resource-reservation"

OPERATOR = "kai-operator"
SCHEDULER = "kai-scheduler-default"
BINDER = "binder"
GROUPER = "pod-grouper"
GROUP_CONTROLLER = "podgroup-controller"
QUEUE_CONTROLLER = "queue-controller"
ADMISSION = "admission"
COMPONENTS = (OPERATOR, SCHEDULER, BINDER, GROUPER, GROUP_CONTROLLER, QUEUE_CONTROLLER, ADMISSION)

CONTROLLER_NAMESPACE = "controllers"
CONTROLLERS = {
    "JobSet": "jobset-controller-manager",
    "PyTorchJob": "training-operator",
    "RayCluster": "kuberay-operator",
}

API_VERSIONS = {
    "Queue": "scheduling.run.ai/v2",
    "PodGroup": "scheduling.run.ai/v2alpha2",
    "BindRequest": "scheduling.run.ai/v1alpha2",
    "Config": "kai.scheduler/v1",
    "SchedulingShard": "kai.scheduler/v1",
    "Topology": "kai.scheduler/v1alpha1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "RayCluster": "ray.io/v1",
    "ConfigMap": "v1",
    "Node": "v1",
    "Pod": "v1",
}
PRIORITIES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}

QUEUE_LABEL = "kai.scheduler/queue"
POOL_LABEL = "kai.scheduler/node-pool"
POD_GROUP = "pod-group-name"
MIN_MEMBER = "kai.scheduler/batch-min-member"
GPU_GROUP = "runai-gpu-group"
FRACTION = "gpu-fraction"
GPU_MEMORY = "gpu-memory"
SHARED_CONFIG = "runai/shared-gpu-configmap"
RESERVED_DEVICE = "run.ai/reserve_for_gpu_index"
HANDED_DEVICE = "lab.example/device"  # stands for the annotation that NvFractions' part on the node reads
LAST_START = "kai.scheduler/last-start-timestamp"
STALE_SINCE = "kai.scheduler/stale-podgroup-timestamp"
