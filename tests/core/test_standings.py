"""One standing for each node, and the verdict that follows from them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial import blame, standings, verdict
from seatrial.errors import BadInput, Busy, CannotRun, DidNotFinish, DidNotStart, NotAllowed
from seatrial.launcher import Node
from seatrial.profile import parse_profile
from seatrial.records import CheckRecord, Fault, GpuResult, NodeResult

FAILED = ("unavailable", "faulty")
UNPROVEN = ("closed", "no_access", "busy", "asleep", "not_reached", "not_sampled", "not_selected", "reserved")


def site(**keys):
    return parse_profile({"name": "a", "slurm": {"host": "local://"}, **keys}, source="test")


def waiver(**keys):
    return {"reason": "ticket 12", "expires": "2999-01-01", **keys}


def row(name, cause, gpus=()):
    standing = "failed" if cause in FAILED else "unproven" if cause else "passed"
    return NodeResult(name, standing, cause, list(gpus), cause=cause)


def sweep(*causes, name="a"):
    rows = [row(f"n{number}", cause) for number, cause in enumerate(causes, 1)]
    return CheckRecord(f"slurm/test.py::{name}", "slurm", "passed", nodes=rows)


def judged(checks, profile, listed=()):
    nodes = standings.of_nodes(checks, {"slurm": listed}, profile)
    return verdict.decide(checks, nodes=nodes, named=bool(profile.only_nodes)), nodes


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.sampled_from(["", "", *FAILED, *UNPROVEN]), min_size=1, max_size=8), min_size=1, max_size=3),
    st.sets(st.integers(1, 8)),
    st.one_of(st.integers(0, 3), st.sampled_from(["10%", "25%", "50%"])),
    st.booleans(),
)
def test_no_failed_node_is_accepted_unless_it_is_waived_or_allowed_for(sweeps, waived, allowance, named):
    waivers = [waiver(nodes=f"n{number}") for number in waived]
    profile = site(waivers=waivers, max_unavailable=allowance, **({"only_nodes": "n*"} if named else {}))
    result, nodes = judged([sweep(*causes, name=str(at)) for at, causes in enumerate(sweeps)], profile)

    total = max(map(len, sweeps))
    seen = [{causes[at] for causes in sweeps if at < len(causes)} for at in range(total)]
    counted = [causes for number, causes in enumerate(seen, 1) if named or number not in waived]
    most = 0 if named else allowance if isinstance(allowance, int) else int(allowance[:-1]) * total // 100
    assert len(nodes) == total
    if any("faulty" in causes for causes in counted) or sum("unavailable" in causes for causes in counted) > most:
        assert result == "rejected"
    elif sum(bool(causes & {"unavailable", "closed"}) for causes in counted) > most:
        assert result != "accepted"
    elif named:
        assert (result == "accepted") == all("" in causes and "no_access" not in causes for causes in counted)
    elif not any("no_access" in causes for causes in counted):
        assert result == "accepted"


@pytest.mark.parametrize(
    ("causes", "standing", "cause", "result"),
    [
        (["not_selected", ""], "passed", "", "accepted"),
        (["busy", ""], "passed", "", "accepted"),
        (["not_selected", "busy"], "unproven", "busy", "accepted"),
        (["reserved"], "unproven", "reserved", "accepted"),
        (["", "no_access"], "unproven", "no_access", "inconclusive"),
        (["closed"], "unproven", "closed", "inconclusive"),
        (["", "unavailable", "faulty"], "failed", "faulty", "rejected"),
    ],
)
def test_several_checks_give_a_node_one_standing(causes, standing, cause, result):
    found, [node] = judged([sweep(cause, name=str(at)) for at, cause in enumerate(causes)], site())
    assert (node.standing, node.cause, found) == (standing, cause, result)


def test_a_run_that_looks_at_no_node_is_not_held_back_by_one():
    result, [node] = judged([sweep()], site(), [Node("n1", 8, unusable="down (fan)", broken=True)])
    assert (result, node.standing, node.cause, len(node.gpus)) == ("accepted", "unproven", "not_selected", 8)
    assert "down (fan)" in node.reason


def test_an_ignored_node_is_not_judged_unless_it_is_named():
    slurm, checks = {"host": "local://", "ignore_nodes": ["n2"]}, [sweep("", "faulty")]
    assert judged(checks, site(slurm=slurm))[0] == "accepted"
    assert judged(checks, site(slurm=slurm, only_nodes="n2"))[0] == "rejected"


@pytest.mark.parametrize(
    ("keys", "standings_"),
    [
        ({"nodes": "n1"}, ["waived", "failed"]),
        ({"nodes": ["n[1-2]"]}, ["waived", "waived"]),
        ({"nodes": "n*", "expires": "2020-01-01"}, ["failed", "failed"]),
        ({"check": "*::a"}, ["waived", "failed"]),
        ({"check": "*::a", "nodes": "n2"}, ["failed", "failed"]),
        ({"check": "*", "covers": ["blocked"]}, ["failed", "failed"]),
    ],
)
def test_a_waiver_covers_what_it_names_and_no_more(keys, standings_):
    _, nodes = judged([sweep("faulty", "faulty"), sweep("", "faulty", name="b")], site(waivers=[waiver(**keys)]))
    assert [node.standing for node in nodes] == standings_


def test_a_named_node_needs_all_its_cards_covered():
    cards = [GpuResult("GPU-a", "passed"), GpuResult("GPU-b", "passed")]
    whole = NodeResult("n1", "passed", gpus=cards)
    part = NodeResult("n1", "passed", "1 of 2 GPUs not covered", [cards[0], GpuResult("?", "unproven")], cause="busy")

    def verdict_of(*rows):
        checks = [CheckRecord(str(at), "slurm", "passed", nodes=[each]) for at, each in enumerate(rows)]
        result, [node] = judged(checks, site(only_nodes="n1"), [Node("n1", 2)])
        return result, node.cause

    assert verdict_of(whole) == ("accepted", "")
    assert verdict_of(whole, part) == ("inconclusive", "busy")
    assert verdict_of(NodeResult("n1", "passed")) == ("inconclusive", "not_selected")


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"max_unavailable": "a few"}, "a share such as"),
        ({"max_unavailable": "-1"}, "a share such as"),
        ({"waivers": [waiver()]}, "give the check or the nodes"),
        ({"waivers": [waiver(nodes="n[2-1]")]}, "expected nodes such as"),
    ],
)
def test_a_wrong_key_is_refused(keys, says):
    with pytest.raises(BadInput, match=says):
        site(**keys)


@pytest.mark.parametrize(
    ("trouble", "alone", "among_working_peers"),
    [
        (DidNotStart("prolog"), "faulty", "faulty"),
        (DidNotFinish("hang"), "faulty", "faulty"),
        (CannotRun("image"), "no_access", "faulty"),
        (NotAllowed("quota"), "no_access", "no_access"),
        (Busy("full"), "busy", "busy"),
    ],
)
def test_whose_fault_it_is(trouble, alone, among_working_peers):
    assert [blame.cause_of(trouble, peers_ran=ran) for ran in (False, True)] == [alone, among_working_peers]


def test_only_faulty_hardware_is_to_be_drained():
    assert "Drain" not in blame.remedy([Fault("a", "work", ""), Fault("b", "unavailable", "")], "Drain it.")
    assert "Drain" in blame.remedy([Fault("a", "work", ""), Fault("b", "ECC", "")], "Drain it.")
