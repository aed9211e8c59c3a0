"""One of the site's workloads, cut down to what decides its grouping, and what its PodGroup must be. No I/O."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from seatrial.clients.kai.allow_list import LEVELS, TOPOLOGY
from seatrial.clients.kai.kinds import JOB, JOB_SET, MIN_MEMBER, PYTORCH_JOB, RAY_CLUSTER, Kind, Part, Release
from seatrial.clients.kubernetes.resources import Json, dig
from seatrial.errors import Failed
from seatrial.text import plural

# A PodGroup's minimum counts no pod that has finished. That was seen on v0.17.0; v0.16 makes the same PodGroups.
_FIRST_WITH_STAGES, _FIRST_UNTRIED = (0, 16), (0, 18)
_BY_STAGE = "submit each stage as a JobSet of its own"
_WHOLE_WAVES = "make completions a multiple of parallelism"


@dataclass(frozen=True)
class SiteWorkload:
    """A workload from `kai.workloads`.

    Attributes:
        title: its kind, name, file and line.
        kept: what `allow_list` keeps of it. Each pod template also has `gpus`, which is 0 or 1.
        queue: the queue that it names, if any.
        misplaced: where it has `MIN_MEMBER` to no effect.
        untried: what a copy of it cannot show.
    """

    title: str
    kind: Kind
    kept: Json
    queue: str = ""
    misplaced: str = ""
    untried: str = ""

    def __str__(self) -> str:
        return self.title

    @property
    def parts(self) -> list[Part]:
        return self.kind.parts(self.kept["spec"])

    @property
    def size(self) -> int:
        return self.kind.size(self.kept)

    @property
    def gpus(self) -> int:
        """Those of a copy."""
        return sum(part.pods * part.template["gpus"] for part in self.parts)

    @property
    def first_pods(self) -> int:
        """How many its controller makes before any of them runs."""
        if self.kind is not JOB_SET:
            return self.size
        jobs = self.kept["spec"]["replicatedJobs"]
        sizes = [
            part.pods for part, job in zip(self.parts, jobs, strict=True) if part.pods and not job.get("dependsOn")
        ]
        return sum(sizes[:1] if self._starts_in_order else sizes)

    @property
    def least(self) -> int:
        """The lowest minimum that the manifest itself asks for, as any release of KAI reads it. Else all its pods."""
        spec, asked = self.kept["spec"], self.kind.asked(self.kept)
        if self.kind is RAY_CLUSTER:
            groups = [group for group in spec.get("workerGroupSpecs", []) if not group.get("suspend")]
            asked = str(
                1 + sum((g.get("minReplicas") or g.get("replicas", 0)) * g.get("numOfHosts", 1) for g in groups)
            )
        elif self.kind is JOB_SET and not asked:
            jobs = []
            for part, job in zip(self.parts, spec["replicatedJobs"], strict=True):
                each = dig(job, "template", "metadata", "annotations", MIN_MEMBER)
                jobs.append(job.get("replicas", 1) * int(each) if each else part.pods)
            asked = str(min(jobs) if self._starts_in_order else sum(jobs))
        return min(int(asked or self.size), self.size)

    @property
    def last_pods(self) -> int | None:
        """How many pods are left for the last wave, where `completions` is above `parallelism`."""
        spec, waves = self.kept["spec"], []
        jobs = [(job.get("replicas", 1), job["template"]["spec"]) for job in spec.get("replicatedJobs", [])]
        for replicas, job in [(1, spec)] if self.kind is JOB else jobs:
            if replicas and (at_once := job.get("parallelism", 1)) and (total := job.get("completions", at_once)):
                earlier, rest = divmod(total - 1, at_once)
                waves.append((earlier, replicas * (rest + 1)))
        most = max((earlier for earlier, _ in waves), default=0)
        return sum(pods for earlier, pods in waves if earlier == most) if most else None

    @property
    def waits_for_an_end(self) -> bool:
        """Whether one of its jobs starts only when another is complete."""
        jobs = self.kept["spec"].get("replicatedJobs", [])
        return any(other.get("status") == "Complete" for job in jobs for other in job.get("dependsOn", []))

    @property
    def schedulers(self) -> set[str]:
        """Those that its pods name. An empty string stands for Kubernetes' own."""
        names = (part.template["spec"].get("schedulerName", "") for part in self.parts if part.pods)
        return {"" if name == "default-scheduler" else name for name in names}

    @property
    def has_foreign_helper(self) -> bool:
        """Whether its controller gives its workers an init container that the level `restricted` refuses."""
        return self.kind is PYTORCH_JOB and {"master", "worker"} <= {part.name for part in self.parts}

    def constraints(self) -> Iterator[tuple[str, str]]:
        """Each Topology and level that it asks for."""
        outer = dig(self.kept, "metadata", "annotations", TOPOLOGY)
        for annotations in _annotations(self.kept):
            if topology := annotations.get(TOPOLOGY) or outer:
                yield from ((topology, annotations[key]) for key in LEVELS if annotations.get(key))

    def copy(self, template: Callable[[int], Json], *, with_topology: bool) -> Json:
        """A manifest for `Owners.submit`. `template` makes one of our own pod templates, with so many GPUs."""
        manifest = copy.deepcopy(self.kept)
        for annotations in () if with_topology else _annotations(manifest):
            for key in (TOPOLOGY, *LEVELS):
                annotations.pop(key, None)
        for part in self.kind.parts(manifest["spec"]):
            ours = template(part.template.pop("gpus"))
            ours["metadata"]["annotations"] |= dig(part.template, "metadata", "annotations", default={})
            part.template.update(ours)
        if self.kind is RAY_CLUSTER:
            manifest["metadata"]["annotations"] = {
                **manifest["metadata"].get("annotations", {}),
                **self.kind.annotations,
            }
            for group in (manifest["spec"]["headGroupSpec"], *manifest["spec"].get("workerGroupSpecs", [])):
                group["rayStartParams"] = {}
        return manifest

    def fault_with(self, minimum: int, release: Release) -> Failed | None:
        """What is wrong, if KAI gives it a PodGroup with that minimum. `release` is empty if it is not known."""
        if minimum > self.first_pods:
            makes = f"its controller makes {plural(self.first_pods, 'pod')} at first"
            return Failed(f"{self} would never start: KAI waits for {minimum}, and {makes}. {self._how_to_lower()}")
        is_unknown = () < release < self.kind.since and not self.kind.asked(self.kept)  # no part of it is a gang
        if minimum >= (self.size if is_unknown else self.least):
            return self._fault_later_on(minimum, release) if release < _FIRST_UNTRIED else None
        what = f"{self} is not a gang: its {self.size} pods get a minimum of {minimum}, so they can start in part"
        hint = f'Correct the manifest. If its pods are meant to start one by one, write `{MIN_MEMBER}: "1"`.'
        is_silent = self.kind in (JOB, JOB_SET) and not self.kind.asked(self.kept)
        return Failed(f"{what}. {self._how_to_raise(release)}", hint=hint * is_silent)

    def _fault_later_on(self, minimum: int, release: Release) -> Failed | None:
        if self.waits_for_an_end and not () < release < _FIRST_WITH_STAGES:
            return Failed(
                f"{self} would not finish: KAI never starts a job that depends on another being Complete. "
                f"Remove dependsOn, and {_BY_STAGE}"
            )
        if self.last_pods and self.last_pods < minimum:
            other = f"Lower {MIN_MEMBER}, or" if self.kind is JOB else "Give all its jobs as many waves, and"
            return Failed(
                f"{self} may never finish: its last wave has {plural(self.last_pods, 'pod')}, and KAI waits for "
                f"{minimum} if the pods before it end together. {other} {_WHOLE_WAVES}"
            )
        return None

    def not_for_kai(self, scheduler: str, kais: str) -> Failed:
        return Failed(
            f"{self} would not be scheduled by KAI: its pods go to {scheduler}. "
            f"Put `schedulerName: {kais}` in the spec of each pod template",
            hint="If a policy sets the scheduler only in some namespaces, set kubernetes.namespace to one of them.",
        )

    @property
    def _starts_in_order(self) -> bool:
        return bool(dig(self.kept, "spec", "startupPolicy", "startupPolicyOrder") == "InOrder")

    def _how_to_lower(self) -> str:
        if self.waits_for_an_end:
            return f"Remove dependsOn, and {_BY_STAGE}"
        if self.first_pods < self.size:
            return f'Remove dependsOn, or add the annotation `{MIN_MEMBER}: "1"` to the metadata of the JobSet'
        if self.kind is RAY_CLUSTER:
            return "Remove any suspended worker group, and keep replicas from minReplicas to maxReplicas"
        if self.kind is PYTORCH_JOB:
            return "Lower schedulingPolicy.minAvailable or elasticPolicy.minReplicas"
        return f"Lower {MIN_MEMBER} to the number of pods, and keep completions at least as high as parallelism"

    def _how_to_raise(self, release: Release) -> str:
        steps = []
        if release < self.kind.since and (release or self.kind.asked(self.kept)):
            since = ".".join(map(str, self.kind.since))
            steps.append(f"upgrade KAI, which makes a gang of a {self.kind} only from v{since}")
        if not self.kind.asked(self.kept) and (self.kind is JOB or (self.kind is JOB_SET and not steps)):
            steps.append(f'add the annotation `{MIN_MEMBER}: "{self.size}"` to the metadata of the {self.kind} itself')
            steps[-1] += f" (it has no effect {self.misplaced})" * bool(self.misplaced)
            steps += [_WHOLE_WAVES] * ((self.last_pods or self.size) < self.size)
        advice = ", and ".join(steps) or f"it asks for {self.least}, so look at the log of KAI's pod-grouper"
        return advice[0].upper() + advice[1:]


def _annotations(value: object) -> Iterator[Json]:
    if isinstance(value, dict):
        yield from [value["annotations"]] if "annotations" in value else ()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _annotations(item)
