"""What would keep a sweep from covering the fleet, and what to set about it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from seatrial import burn_in
from seatrial.launcher import Node
from seatrial.profile import Profile
from seatrial.scripts import Part
from seatrial.systems import Finding
from seatrial.text import duration, listing, plural

VISIT_SECONDS = 5  # a low guess for a pod or job with the CUDA probe in it


def advise(profile: Profile, system: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    settings, budget = profile.gpus, profile.gpu_budget
    usable = [node for node in nodes if not node.unusable]
    if not usable:
        return
    largest = max(1 if node.shared else node.gpus for node in usable)
    if budget < largest:
        text = f"gpu_budget is {budget}, so no kernel runs on some of the {largest} GPUs of a node"
        yield Finding("warning", text, f"Raise gpu_budget to {largest}.")
    at_once = max(1, min(settings.at_once, budget // max(1, largest)))
    visits = min(len(usable), settings.sample or len(usable))
    if visits / at_once * VISIT_SECONDS > settings.sweep_time:
        text = (
            f"{plural(visits, 'GPU node')}, {at_once} at a time, will not be swept in {duration(settings.sweep_time)}"
        )
        yield Finding("warning", text, "Raise gpu_budget and gpus.at_once, or set gpus.sample.")


def advise_on_holding(profile: Profile, nodes: Sequence[Node]) -> Iterator[Finding]:
    """What would block the load and fabric checks on these nodes, or leave some of them out."""
    kinds = Counter(burn_in.kind_of(node) for node in nodes if not node.unusable)
    partner = profile.fabric and profile.fabric.partner
    needed: dict[str, int] = {}
    for (*_, gpus), count in kinds.items():
        for each in burn_in.estimates(profile, burn_in.MARKERS, count, gpus):
            if not each.at_once and (each.marker == "load" or count > 1 or partner):
                needed[each.marker] = max(needed.get(each.marker, 0), each.least_budget)
    for marker, least in needed.items():
        text = f"the {marker} checks hold {plural(least, 'GPU')} at least, and gpu_budget is {profile.gpu_budget}"
        yield Finding("problem", text, f"Raise gpu_budget to at least {least}. --burn-in never raises it.")
    lone = [node.name for node in nodes if not node.unusable and kinds[burn_in.kind_of(node)] == 1]
    if lone and profile.fabric and not partner:
        text = f"there is no similar node to pair {listing(lone)} with, so the checks between nodes leave it out"
        yield Finding("warning", text, "Set fabric.partner to a good node of the same kind, or name more nodes.")


def what_to_set(system: str, report: Part) -> str:
    """For an nvidia-smi that is not found, or may not open the cards. Empty if it failed in any other way."""
    in_pod = system == "kubernetes"
    if report.status == 127 and in_pod:
        return (
            "Pods get nvidia-smi from NVIDIA's container runtime. Where that is not the default, as on k3s and Talos, "
            "set kubernetes.runtime_class: nvidia."
        )
    if report.status == 127:
        return f"Put nvidia-smi on the PATH of jobs with {system}.setup."
    if report.status and "Failed to initialize NVML: Insufficient Permissions" in report.text:
        how = (
            "set kubernetes.pod_spec: {securityContext: {supplementalGroups: [GID]}}"
            if in_pod
            else "add our user to it"
        )
        return f"Only one group, such as `video`, may open /dev/nvidia* on these nodes; {how}."
    return ""
