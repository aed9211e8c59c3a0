"""ResourceSlices and ResourceClaims in the shapes that NVIDIA's driver and dra-example-driver give them."""

import pytest

from seatrial.clients.kubernetes.claiming import Holder, seen_in
from seatrial.clients.kubernetes.devices import Offer, allocated, claim_spec, read_slices
from seatrial.clients.kubernetes.nodes import describe, read_node, take_census
from seatrial.clients.kubernetes.states import is_in_transit
from seatrial.profile.kubernetes import KubernetesSection

NVIDIA, GPU = "gpu.nvidia.com", "nvidia.com/gpu"
SECTION = KubernetesSection.model_construct()
COUNTERS = {"consumesCounters": [{"counterSet": "gpu-0-counter-set"}]}


def uuid(number, prefix="GPU"):
    return f"{prefix}-{number:08x}-aaaa-4bbb-8ccc-dddddddddddd"


def device(name, more=None, **attributes):
    return {"name": name, "attributes": {key: {"string": text} for key, text in attributes.items()}, **(more or {})}


def card(number, more=None):
    bus = {"resource.kubernetes.io/pciBusID": f"0000:0{number}:00.0"}
    return device(f"gpu-{number}", more, type="gpu", uuid=uuid(number), productName="NVIDIA H100", **bus)


def mig(parent, start, more=None):
    own = {} if more else {"uuid": uuid(16 * (parent + 1) + start, "MIG")}
    return device(f"gpu-{parent}-mig-1g10gb-19-{start}", more, type="mig", parentUUID=uuid(parent), **own)


def vfio(number):
    bus = {"resource.kubernetes.io/pciBusID": f"0000:0{number}:00.0"}
    return device(f"gpu-vfio-{number}", type="vfio", uuid=uuid(99 + number), **bus)


def tainted(effect):
    return {"taints": [{"key": "gpu.nvidia.com/xid", "value": "79", "effect": effect}]}


def piece(*devices, generation=1, of=1):
    pool = {"name": "a", "generation": generation, "resourceSliceCount": of}
    return {"spec": {"driver": NVIDIA, "nodeName": "a", "pool": pool, "devices": list(devices) or None}}


def published(*devices):
    return read_slices([piece(*devices)])["a"]


def node(labels=None, **offers):
    status = {"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"pods": "110", **offers}}
    return {"metadata": {"name": "a", "labels": labels or {}}, "status": status | {"capacity": offers}}


@pytest.mark.parametrize(
    ("devices", "cards", "claimable", "device_class", "sliced"),
    [
        ([card(0), card(1)], 2, 2, NVIDIA, False),
        ([card(0, COUNTERS), mig(0, 0, COUNTERS), mig(0, 1, COUNTERS)], 1, 1, NVIDIA, False),
        ([card(0), mig(1, 0), mig(1, 1)], 2, 1, NVIDIA, True),
        ([mig(0, 0), mig(0, 1), mig(1, 0)], 2, 3, "mig.nvidia.com", True),
        ([card(0), vfio(0), card(1), vfio(1)], 2, 2, NVIDIA, False),
        ([card(0), vfio(0), vfio(1)], 2, 1, NVIDIA, True),
        ([vfio(0)], 1, 0, "", True),
        ([card(0, {"allowMultipleAllocations": True})], 1, 1, NVIDIA, True),
        ([card(0, tainted("NoSchedule")), card(1, tainted("None"))], 2, 1, NVIDIA, False),
        ([{"name": "gpu-0"}, {"name": "gpu-1"}], 2, 2, NVIDIA, False),
    ],
    ids=["whole", "dynamic-mig", "some-mig", "all-mig", "vfio", "one-vm", "all-vms", "shared", "tainted", "bare"],
)
def test_cards_are_counted_once_in_whatever_form_they_are_published(devices, cards, claimable, device_class, sliced):
    assert published(*devices).offer(NVIDIA, None)[:4] == (cards, claimable, device_class, sliced)


def test_v1beta1_has_a_device_under_basic_and_a_request_without_exactly():
    whole = card(0, tainted("NoExecute"))
    assert published({"name": whole.pop("name"), "basic": whole}) == published(card(0, tainted("NoExecute")))
    [old], [new] = (claim_spec(version, "gpus", NVIDIA, 2)["devices"]["requests"] for version in ("v1beta1", "v1beta2"))
    assert (old["count"], new["exactly"]["count"], "count" in new) == (2, 2, False)


def test_only_the_newest_generation_counts_and_a_missing_slice_is_named():
    slices = [piece(card(0), generation=10, of=3), piece(card(0), card(1), card(2), generation=9)]
    slices.append(piece(generation=10, of=3))  # holds only counters
    offer = read_slices(slices)["a"].offer(NVIDIA, None)
    assert (offer.cards, offer.trouble) == (1, "only 2 of the 3 ResourceSlices of pool a are there")
    offer = read_slices([*slices, piece(card(1), generation=10, of=3)])["a"].offer(NVIDIA, None)
    assert (offer.cards, offer.trouble) == (2, "")


@pytest.mark.parametrize(
    ("devices", "held", "device_class", "free"),
    [
        ([card(0), card(1)], "gpu-0", None, 1),
        ([card(0), card(1, tainted("NoSchedule"))], "gpu-0", None, 0),
        ([card(0, COUNTERS), mig(0, 0, COUNTERS), card(1)], "gpu-0-mig-1g10gb-19-0", None, 1),
        ([card(0), vfio(0), card(1)], "gpu-vfio-0", None, 1),
        ([mig(0, 0), mig(0, 1), mig(0, 2)], "gpu-0-mig-1g10gb-19-0", None, 2),
        ([card(0), mig(1, 0), mig(1, 1)], "gpu-0", "mig.nvidia.com", 2),
    ],
)
def test_a_claim_takes_its_device_and_those_that_overlap_it(devices, held, device_class, free):
    assert published(*devices).free(device_class, {("a", held)}) == free


def test_admin_access_and_other_drivers_hold_no_gpu():
    results = [
        {"driver": NVIDIA, "pool": "a", "device": "gpu-0", "adminAccess": True},
        {"driver": "compute-domain.nvidia.com", "pool": "a", "device": "channel-0"},
        {"driver": NVIDIA, "pool": "a", "device": "gpu-1"},
    ]
    assert allocated({"status": {"allocation": {"devices": {"results": results}}}}, NVIDIA) == [("a", "gpu-1")]
    assert allocated({"status": {}}, NVIDIA) == []


@pytest.mark.parametrize(
    ("devices", "counted", "gpus", "withheld", "shared", "cause"),
    [
        ([card(0), card(1)], "", 2, 0, False, ""),
        ([card(0), card(1)], "4", 4, 2, False, ""),
        ([card(0), card(1, tainted("NoSchedule"))], "2", 2, 1, False, ""),
        ([mig(0, 0), mig(0, 1)], "14", 1, 0, True, ""),
        ([vfio(0)], "", 0, 0, False, "reserved"),
    ],
)
def test_a_node_has_the_cards_that_it_publishes_or_is_labelled_with(devices, counted, gpus, withheld, shared, cause):
    offer = published(*devices).offer(NVIDIA, None)
    found = describe(read_node(node({"nvidia.com/gpu.count": counted}), SECTION, dra=offer))
    assert (found.gpus, found.withheld, found.shared, found.cause) == (gpus, withheld, shared, cause)


def test_a_node_without_labels_is_of_the_same_kind_as_one_with_them():
    offer = published(card(0)).offer(NVIDIA, None)
    nodes = (node(), node({"nvidia.com/gpu.product": "NVIDIA-H100"}))
    assert {describe(read_node(each, SECTION, dra=offer)).kind for each in nodes} == {"NVIDIA-H100"}


def test_a_pod_that_asks_for_the_extended_resource_counts_once_by_its_claim():
    known = read_node(node(), SECTION, dra=published(card(0), card(1)).offer(NVIDIA, None))
    pod = {"metadata": {}, "spec": {"nodeName": "a", "containers": [{"resources": {"limits": {GPU: "1"}}}]}}
    census = take_census([known], [pod], SECTION, "run", {"a": 1})
    assert (census.free, census.claimable) == ({}, {"a": 1})


def test_the_device_plugin_goes_first_where_a_node_has_both():
    known = read_node(node(**{GPU: "4"}), SECTION, dra=published(card(0)).offer(NVIDIA, None))
    assert (known.by_claim, known.offered) == (False, 4)


def test_a_new_node_is_in_transit_until_its_driver_publishes():
    young = node({"karpenter.sh/nodepool": "gpu", "nvidia.com/dra-kubelet-plugin": "true"})
    young["metadata"]["creationTimestamp"] = "2999-01-01T00:00:00Z"
    assert [is_in_transit(young, SECTION, cards) for cards in (0, 8)] == [True, False]
    assert "publishes none" in read_node(young, SECTION, named=True, dra=Offer()).unusable


@pytest.mark.parametrize(
    ("given", "output", "is_right"),
    [
        (card(0), f"GPU 0: NVIDIA H100 (UUID: {uuid(0)})", True),
        (card(0), f"GPU 0: NVIDIA H100 (UUID: {uuid(1)})", False),
        (card(0), f"{uuid(0)}\n{uuid(1)}", False),
        (card(0), "No devices were found", False),
        (card(0), f"GPU_DEVICE_GPU_0_RESOURCE_CLAIM={uuid(0)}\nGPU_DEVICE_ORDINAL=0", False),
        (card(0), "GPU_DEVICE_0=gpu-0\nGPU_DEVICE_0_SHARING_STRATEGY=TimeSlicing", True),
        (mig(0, 1), f"GPU 0: H100 (UUID: {uuid(0)})\n  MIG 1g.10gb Device 0: (UUID: {uuid(17, 'MIG')})", True),
        (mig(0, 1), f"GPU 0: H100 (UUID: {uuid(0)})", False),
        (mig(0, 1, COUNTERS), f"GPU 0: H100 (UUID: {uuid(0)})\n  MIG 1g.10gb (UUID: {uuid(5, 'MIG')})", True),
    ],
)
def test_a_pod_must_see_the_very_device_of_its_claim(given, output, is_right):
    devices = published(given).devices
    assert Holder(None, devices[0], seen_in(output, devices), output).sees_only_its_device == is_right
