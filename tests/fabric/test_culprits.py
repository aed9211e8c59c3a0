"""Whom the network check blames, on simulated clusters."""

import itertools
import random

import pytest

from seatrial.errors import BadInput, Blocked, Busy, DidNotStart, Failed, NodesFailed, NotAllowed, NotApplicable
from seatrial.fleet.fabric.culprits import Observation, Search, pair_rounds
from seatrial.fleet.fabric.network import held_back
from seatrial.profile import parse_profile

KINDS = {
    "slow": "rate",
    "loss": "loss",
    "dead": "reach",
    "hangs": "hang",
    "no UDP": "UDP",
    "no Python": "program",
    **dict.fromkeys(("MTU", "large MTU", "port MTU"), "MTU"),
}


@pytest.mark.parametrize("size", [2, 3, 8, 9])
def test_enough_rounds_pair_every_two_nodes_once_and_no_node_twice_at_a_time(size):
    nodes = [f"n{number}" for number in range(size)]
    rounds = pair_rounds(nodes, 99, random.Random(0))
    assert sorted(tuple(sorted(pair)) for pairs in rounds for pair in pairs) == list(itertools.combinations(nodes, 2))
    assert all(len({*itertools.chain(*pairs)}) == 2 * len(pairs) for pairs in rounds)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 10))])
def test_of_1000_nodes_with_5_percent_noise_the_10_bad_ones_are_named_and_no_other(survey, record, seed):
    chance = random.Random(seed)
    words = ["slow"] * 6 + chance.sample(sorted(KINDS), 4)
    bad = {f"n{number}": word for number, word in zip(chance.sample(range(1, 1001), 10), words, strict=True)}
    cluster = survey(1000, bad, seed=seed)
    assert cluster.blamed == {node: KINDS[word] for node, word in bad.items()}
    assert (len(record.nodes), set(cluster.causes), set(cluster.trouble.nodes)) == (1000, set(bad), set(bad))
    assert max(map(len, cluster.launches)) == 16
    assert len(cluster.launches) < 67 + 3 * 10


def test_one_or_two_bad_nodes_of_any_kind_are_named_wherever_they_are(survey):
    for seed in range(60):
        chance = random.Random(seed)
        size = chance.randint(5, 9)
        bad = {f"n{n}": chance.choice(sorted(KINDS)) for n in chance.sample(range(1, size + 1), 1 + seed % 2)}
        cluster = survey(size, bad, seed=seed)
        assert (cluster.blamed, set(cluster.causes)) == ({n: KINDS[word] for n, word in bad.items()}, set(bad)), seed
        assert type(cluster.trouble) is NodesFailed


def test_a_healthy_batch_takes_one_launch_and_is_no_proof_of_rdma(survey, record):
    cluster = survey(16)
    assert (cluster.trouble, len(cluster.launches)) == (None, 1)
    assert sum(sample.name == "TCP rate" for sample in record.samples) == 3 * 16
    assert "proves nothing about RDMA" in record.caveats[0]


def test_dead_links_on_the_first_three_meeting_points_are_found(survey):
    assert survey(8, dict.fromkeys(["n1", "n2", "n3"], "dead")).blamed == dict.fromkeys(["n1", "n2", "n3"], "reach")


@pytest.mark.parametrize("slow", ["n1", "n2", "n3"])
def test_a_budget_for_two_nodes_still_finds_the_slow_one_of_three(survey, slow):
    cluster = survey(3, {slow: "slow"}, gpus=4)
    assert (cluster.blamed, max(map(len, cluster.launches))) == ({slow: "rate"}, 2)


def test_a_whole_batch_of_slow_nodes_is_found_by_the_other_batches(survey):
    slow = dict.fromkeys(["n1", "n2", "n3", "n4"], "slow")
    assert set(survey(12, slow, "fabric.at_once=4").blamed) == set(slow)


@pytest.mark.parametrize("word", ["slow", "dead"])
def test_a_bad_path_fails_the_check_and_no_node(survey, word):
    cluster = survey(6, {("n1", "n4"): word}, "fabric.rounds=5")
    assert (type(cluster.trouble), cluster.causes) == (Failed, {})
    assert cluster.trouble.reason.startswith(("the path between n1 and n4", "the path between n4 and n1"))


def test_a_node_that_is_good_alone_is_not_blamed(survey, record):
    cluster = survey(8, {"n3": "slow once"})
    assert (cluster.trouble, cluster.causes) == (None, {})
    assert any("not on a retry" in caveat for caveat in record.caveats)


def test_two_nodes_cannot_be_told_apart(survey):
    cluster = survey(2, {"n1": "loss"})
    assert (type(cluster.trouble), cluster.causes) == (Failed, {"n1": "suspect", "n2": "suspect"})
    assert "need a third node" in cluster.trouble.reason


def test_only_a_floor_finds_what_all_nodes_share(survey):
    assert survey(8, {"all": "slow"}).trouble is None
    cluster = survey(8, {"all": "slow"}, "fabric.min_rate=80")
    assert (type(cluster.trouble), set(cluster.causes.values())) == (Failed, {"suspect"})
    assert "under the floor of 80 Gbit/s" in cluster.trouble.reason


@pytest.mark.parametrize(
    ("word", "says", "causes"),
    [
        ("dead", "TCP ports 17400-17463.*firewall", {"not_reached"}),
        ("no UDP", "UDP on ports 17400-17463.*firewall", set()),
        ("no Python", "no Python.*fabric.python", {"no_access"}),
    ],
)
def test_what_no_pair_can_do_is_blocked_and_blames_no_node(survey, word, says, causes):
    cluster = survey(8, {"all": word})
    assert (cluster.blamed, set(cluster.causes.values())) == ({}, causes)
    with pytest.raises(Blocked, match=says):
        raise type(cluster.trouble)(f"{cluster.trouble.reason} {cluster.trouble.hint}")


def test_a_firewall_does_not_cost_a_launch_on_every_batch(survey):
    assert len(survey(200, {"all": "dead"}).launches) <= 8


def test_a_slow_node_is_found_where_no_udp_passes(survey):
    cluster = survey(8, {"all": "no UDP", "n2": "slow"})
    assert (cluster.blamed, "UDP" in cluster.trouble.shortfall) == ({"n2": "rate"}, True)


def test_our_own_limit_is_never_taken_for_the_links(survey, record):
    cluster = survey(8, {"n2": "slow CPU"})
    assert (cluster.trouble, cluster.causes) == (None, {})
    assert [sample.node for sample in record.samples if sample.name == "best TCP rate, at least"] == ["n2"]
    assert any("rate of n2 is not proven" in caveat for caveat in record.caveats)
    cluster = survey(8, {"all": "slow CPU", "n5": "loss"}, "fabric.min_rate=80")
    assert (cluster.blamed, "our own program" in cluster.trouble.shortfall) == ({"n5": "loss"}, True)


def test_tcp_that_waits_for_its_buffers_is_held_back_by_us_only_if_we_lack_cpu():
    asleep, starved = {"cpu": 0.01, "runnable": 0.02, "network": 0.4}, {"cpu": 0.2, "runnable": 0.9, "network": 1}
    assert (held_back(asleep, asleep), held_back(asleep, starved), held_back(starved, asleep)) == (False, True, False)


def test_a_rank_that_starts_late_is_not_a_dead_link(survey, record):
    cluster = survey(4, {"n3": "late"})
    assert cluster.causes == {"n3": "not_reached"}
    assert "fabric.join_time" in record.nodes[2].detail


def test_a_lone_node_is_judged_with_its_partner_and_the_history(survey, record):
    lone = ("only_nodes=n2", "fabric.partner=n1")
    cluster = survey(3, {"n2": "slow"}, *lone, earlier={"n1": 100, "n3": 98})
    assert (cluster.blamed, [row.name for row in record.nodes]) == ({"n2": "rate"}, ["n2"])
    assert survey(3, {}, *lone, earlier={"n1": 100}).trouble is None
    assert survey(3, {"n2": "slow"}, *lone).trouble is None
    assert any("no peers" in caveat for caveat in record.caveats)
    assert type(survey(3, {"n2": "dead"}, *lone).trouble) is Blocked
    assert "fabric.partner" in survey(3, {}, *lone, errors={"n1": Busy("in use", node="n1")}).trouble.hint
    assert "fabric.partner" in survey(3, {}, "only_nodes=n2", "fabric.partner=n9").trouble.hint


def test_a_lone_node_without_a_partner_is_left_out(survey):
    cluster = survey(3, {}, "only_nodes=n2")
    assert (type(cluster.trouble), cluster.launches, "fabric.partner" in cluster.trouble.reason) == (
        NotApplicable,
        [],
        True,
    )


def test_a_node_that_cannot_start_costs_the_others_nothing(survey):
    errors = {"n1": Busy("taken", node="n1"), "n4": DidNotStart("the prolog failed", node="n4")}
    cluster = survey(8, {"n6": "slow"}, busy=["n8"], errors=errors)
    assert cluster.causes == {"n1": "busy", "n4": "faulty", "n6": "faulty", "n8": "busy"}


def test_a_busy_node_blocks_only_if_it_was_named(survey):
    assert survey(4, busy=["n4"]).trouble is None
    assert type(survey(4, {}, "only_nodes=n[1-4]", busy=["n4"]).trouble) is Blocked


def test_a_refusal_and_a_small_budget_name_their_keys(survey):
    cluster = survey(4, errors={"n1": NotAllowed("no such account", hint="Set slurm.account.")})
    assert (type(cluster.trouble), cluster.trouble.hint, cluster.blamed) == (Blocked, "Set slurm.account.", {})
    cluster = survey(4, gpus=8)
    assert (cluster.launches, "gpu_budget to at least 16" in cluster.trouble.hint) == ([], True)


def test_single_nodes_are_retried_and_a_large_group_counts_only_if_nothing_else_explains_it():
    search, whole = Search(["sum"], list("abc")), Observation(tuple("abc"), {"sum": "wrong"})
    alone = Observation(("a",), {"sum": "wrong"})
    assert search.diagnose([whole]).retries == [whole.nodes]
    assert search.diagnose([alone, whole]).retries == [("a",)]
    found = search.diagnose([alone, whole, Observation(("a",), {"sum": "wrong"}, retry=True)])
    assert (list(found.blamed), found.paths, found.retries) == (["a"], [], [])


@pytest.mark.parametrize("setting", ["ports=80-90", "ports=5000", "interface=a b", "env.1x=y", "rate_time=1ms"])
def test_a_wrong_setting_is_refused_by_name(setting):
    with pytest.raises(BadInput, match=f"fabric.{setting.partition('=')[0].partition('.')[0]}"):
        parse_profile({"name": "a", "machines": {"host": "local://"}}, [f"fabric.{setting}"], source="test")


@pytest.mark.parametrize("word", ["slow", "dead"])
@pytest.mark.parametrize(("size", "beyond"), [(4, 2), (8, 4), (16, 2), (16, 3), (16, 8)])
def test_a_bad_link_between_two_switches_blames_no_node(survey, word, size, beyond):
    names = [f"n{number}" for number in range(1, size + 1)]
    for seed in range(2):
        far = random.Random(seed).sample(names, beyond) if seed % 2 else names[-beyond:]
        across = {tuple(sorted((one, other))): word for one in far for other in names if other not in far}
        cluster = survey(size, across, seed=seed)
        assert (type(cluster.trouble), cluster.blamed) == (Failed, {}), seed
        assert "the path between" in cluster.trouble.reason


def test_a_node_that_is_bad_alone_stays_blamed_when_it_is_in_the_next_batch_too():
    seen = [Observation(("a",), {"sum": "wrong"}, retry) for retry in (False, True, False)]
    assert list(Search(["sum"], ["a"], retried=[("a",)]).diagnose(seen).blamed) == ["a"]


def test_a_partner_that_is_bad_by_itself_gets_no_node_blamed():
    seen = [Observation(("new",), {"sum": ""}), Observation(("partner",), {"sum": "wrong on partner"})]
    seen += [Observation(("partner", "new"), {"sum": "wrong"}, retry) for retry in (False, True)]
    found = Search(["sum"], ["new"], trusted="partner").diagnose(seen)
    assert (found.blamed, found.suspects, found.retries, found.unfit) == ({}, {}, [], "wrong on partner")


def test_a_fault_seen_only_with_the_partner_names_the_partner(survey):
    reason = survey(3, {"n2": "loss"}, "only_nodes=n2", "fabric.partner=n1").trouble.reason
    assert ("n1" in reason, "good node" in reason) == (True, False)


def test_the_time_left_is_that_of_this_check_alone(survey, monkeypatch):
    told = []
    monkeypatch.setattr("seatrial.evidence.progress", lambda text, seconds=0: told.append(seconds))
    survey(4)
    survey(4, {}, "fabric.collective.enabled=false")
    assert told[0] == told[2] > 0
