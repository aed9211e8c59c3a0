"""KAI is installed, whole, and schedules."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = pytest.mark.kai


@pytest.mark.gpu
@pytest.mark.smoke
def test_components_are_available(kai: Kai) -> None:
    """Each of KAI's Deployments has an available replica, and its operator reports nothing amiss."""
    components = kai.install.components()
    evidence.attach("components", {part.name: part.trouble or part.version for part in components})
    for shortfall in filter(None, (part.shortfall for part in components)):
        evidence.caveat(f"KAI's {shortfall}.")

    down = [part.trouble for part in components if part.trouble]
    assert not down, "; ".join(down)
    complaints = kai.install.operator_complaints()
    assert not complaints, "; ".join(complaints)


@pytest.mark.gpu
@pytest.mark.smoke
def test_no_component_is_crash_looping(kai: Kai) -> None:
    """No pod of KAI is backing off, or has restarted three times with the last in the past ten minutes."""
    restarts = kai.install.restarts()
    for restart in (text for text, looping in restarts if not looping):
        evidence.caveat(f"KAI's {restart}.")

    loops = [text for text, looping in restarts if looping]
    assert not loops, f"crash loop: {'; '.join(loops)}"


@pytest.mark.gpu
@pytest.mark.smoke
def test_crds_are_served(kai: Kai) -> None:
    """The API server serves queues, pod groups, bind requests, configs and shards in the versions that KAI uses."""
    missing = kai.install.missing_kinds()
    assert not missing, f"the API server does not serve {', '.join(missing)}, which KAI 0.10 and later has as CRDs"


@pytest.mark.gpu
def test_version_is_uniform_and_as_declared(kai: Kai) -> None:
    """All components run one release, which is the profile's if it names one."""
    versions = {part.name: part.version for part in kai.install.components() if part.version}
    if not versions and not kai.section.version:
        pytest.skip("KAI's images have no tags, and the profile does not set kai.version")
    found = ", ".join(f"{name} {version}" for name, version in versions.items()) or "no tagged image"
    assert len(set(versions.values())) == 1, f"KAI's components do not run one version: {found}"

    installed, declared = next(iter(versions.values())), kai.section.version
    evidence.note(f"KAI {installed}")
    assert not declared or f"{installed}.".removeprefix("v").startswith(f"{declared}.".removeprefix("v")), (
        f"KAI is at version {installed}, and the profile says {declared}"
    )


@pytest.mark.gpu
def test_pod_webhooks_admit_and_deny(kai: Kai) -> None:
    """In dry runs, a sound pod and pod group are admitted, and a pod with both a fraction and a whole GPU is denied."""
    objection = kai.admission.objection_to_pod(gpus=1)
    kai.admission.require_no(objection, to="a sound GPU pod")
    objection = kai.admission.objection_to_pod_group()
    kai.admission.require_no(objection, to="a sound PodGroup")

    objection = kai.admission.objection_to_pod(gpus=1, annotations={"gpu-fraction": "0.5"})
    denied = "GPU fraction" in objection or "GPU sharing is disabled" in objection
    if not denied:
        kai.admission.require_no_policy_on_sharing(objection)
    assert denied, (
        f"KAI's admission webhook did not deny a pod with a fraction and a whole GPU: {objection or 'it was admitted'}"
    )


@pytest.mark.gpu
def test_queue_webhook_admits_and_denies(kai: Kai) -> None:
    """In dry runs, a sound queue is admitted, and one without resources is denied."""
    objection = kai.admission.objection_to_queue(with_resources=True)
    kai.admission.require_no(objection, to="a sound queue")

    objection = kai.admission.objection_to_queue(with_resources=False)
    assert "resources" in objection, (
        f"KAI's queue webhook did not deny a queue without resources: {objection or 'it was admitted'}"
    )


@pytest.mark.gpu(needs=1)
@pytest.mark.smoke
@pytest.mark.creates("2 queues", "1 pod")
def test_canary_is_bound_by_kai_and_sees_a_gpu(kai: Kai) -> None:
    """A GPU pod sent to a queue is bound by KAI itself, runs on a GPU node, and finds one device there."""
    kai.insist()
    canary = kai.pod(kai.queue(gpu_limit=1), "canary")
    canary.wait_until_bound()
    evidence.measure("time to bind a pod", canary.age, "s")
    canary.wait_until_running()
    evidence.measure("time to start a pod", canary.age, "s")

    canary.wait_for_the_binders_word()
    assert kai.cluster.gpu_node(canary.node), f"the canary was bound to {canary.node}, which has no GPUs"
    seen = canary.devices()
    assert len(seen.uuids) == 1, (
        f"the canary asked for 1 GPU and sees {len(seen.uuids)} on {canary.node}; it printed: {seen.output}"
    )


@pytest.mark.gpu(needs=2)
@pytest.mark.creates("2 queues", "1 pod")
def test_pod_sees_as_many_gpus_as_it_asked_for(kai: Kai) -> None:
    """A pod that asks for two GPUs finds exactly two. Where two cannot safely be had on one node, it asks for one."""
    if kai.capacity.may_take_risks:
        kai.capacity.pin()
    asked = min(max(kai.capacity.nodes.values()), kai.capacity.most_in_one_pod) if kai.capacity.may_take_risks else 1
    if asked == 1:
        evidence.caveat("No pod with several GPUs was tried: one pod could not safely get two.")

    pod = kai.running_pod(kai.queue(gpu_limit=2), "counter", gpus=asked)
    seen = pod.devices()
    assert len(seen.uuids) == asked, (
        f"a pod asked for {asked} GPUs and sees {len(seen.uuids)} on {pod.node}; it printed: {seen.output}"
    )
