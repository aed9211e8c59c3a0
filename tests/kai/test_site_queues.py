"""What is said about queues that other people made."""

from pathlib import Path

import yaml

from seatrial.clients.kai.site_queues import QueueTree

DEPLOY = Path(__file__).parents[2] / "deploy"


def queue(name, parent=None, quota=0, weight=0, **resources):
    whole = {key: {"quota": 0, "limit": -1} for key in ("cpu", "memory")}
    whole["gpu"] = {"quota": quota, "limit": -1, "overQuotaWeight": weight}
    return {"metadata": {"name": name}, "spec": {"parentQueue": parent, "resources": whole | resources}}


def test_missing_queues_missing_ancestors_and_loops_are_named():
    tree = QueueTree([queue("leaf", "middle"), queue("middle", "lost"), queue("a", "b"), queue("b", "a")])
    assert tree.gaps(["nowhere", "leaf", "middle", "a"]) == [
        "queue nowhere does not exist",
        "queue middle names the parent lost, which does not exist",
        "the parents of queue a form a loop",
    ]


def test_a_parent_must_cover_the_sum_of_its_childrens_quotas():
    children = [queue("a", "root", 2), queue("b", "root", 1)]
    assert QueueTree([queue("root", quota=2), *children]).mistakes(["a", "b"]) == [
        "parent root has a gpu quota of 2, and cannot honour the 3 promised to a, b"
    ]
    for enough in (3, -1):
        assert not QueueTree([queue("root", quota=enough), *children]).mistakes(["a", "b"])


def test_fractional_quotas_that_add_up_exactly_are_honoured():
    assert not QueueTree([queue("root", quota=0.3), queue("a", "root", 0.1), queue("b", "root", 0.2)]).mistakes("ab")


def test_an_omitted_limit_is_pointed_out_and_a_written_zero_is_not():
    (mistake,) = QueueTree([queue("root", cpu=None), queue("a", "root", memory={"limit": 0})]).mistakes(["a"])
    assert mistake.startswith("queue root omits its cpu limit")


def test_a_quota_or_weight_anywhere_above_gives_the_right_to_reclaim():
    assert QueueTree([queue("root", weight=1), queue("a", "root")]).can_reclaim("a")
    assert QueueTree([queue("root"), queue("a", "root", quota=1)]).can_reclaim("a")


def test_the_shipped_queues_are_whole_and_cannot_reclaim():
    tree = QueueTree(yaml.safe_load_all((DEPLOY / "queues.yaml").read_text()))
    assert len(tree.names) == 7
    assert not tree.gaps(tree.names) + tree.mistakes(tree.names)
    assert not any(map(tree.can_reclaim, tree.names))
