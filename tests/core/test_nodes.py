"""Whole runs on a toy scheduler whose nodes are listed in a file."""

import json

import pytest

TOY_NODES = """
import json, os, subprocess
from dataclasses import replace
import toy_system
from seatrial import Launch, Launcher, Node, Output, registry

class Shells(Launcher):
    def nodes(self):
        return [Node(**node) for node in json.loads((toy_system.WORLD / "nodes").read_text())]
    def start(self, request):
        return Ranks(request)

class Ranks(Launch):
    wait_until_running = read = remove = lambda self: None
    def __init__(self, request):
        self.request = request
    def wait(self):
        run = lambda node: subprocess.getoutput(f"export NODE={node}\\n{self.request.script}") + "\\n"
        return [Output(node, run(node)) for node in self.request.nodes]

toy_system.Toy.launcher = lambda self: Shells(self)
registry.entries()["queue"] = replace(registry.entries()["queue"], fleet=True)
"""

CHECKS = """
def test_mounted(fleet):
    results = fleet.on_each_node('echo "$NODE" >>"$TOY/visited"; test ! -e "$TOY/broken-$NODE"', all_nodes=True)
    if broken := [result.node for result in results if not result.ok]:
        raise NodesFailed(f"no /data on {broken}", nodes=broken)
def test_anywhere(toy): pass
"""


@pytest.fixture
def site(project):
    (project.folder / "conftest.py").write_text(TOY_NODES)
    project.checks(CHECKS)

    def nodes(**states):
        listed = [{"name": f"n{n}", "gpus": 0, **states.get(f"n{n}", {})} for n in range(1, 5)]
        (project.world / "nodes").write_text(json.dumps(listed))

    project.nodes = nodes
    nodes()
    return project


def standings(site):
    return {node["name"]: node["cause"] or node["standing"] for node in site.verdict["nodes"]}


def visited(site):
    names = (site.world / "visited").read_text().split()
    (site.world / "visited").unlink()
    return sorted(names)


def test_a_node_holds_back_the_verdict_though_no_check_fails(site):
    site.nodes(n2={"unusable": "cordoned"})
    assert site.run() == 2
    site.nodes(n2={"unusable": "cordoned"}, n3={"unusable": "not Ready", "broken": True})
    assert site.run("-n2") == 1
    assert standings(site) == {"n1": "passed", "n2": "closed", "n3": "unavailable", "n4": "passed"}
    assert set(site.outcomes.values()) == {"passed"}
    assert site.run("--set", "max_unavailable=50%") == 0
    assert site.run("-k", "anywhere") == 0
    assert set(standings(site).values()) == {"not_selected"}


def test_a_waiver_of_one_node_does_not_cover_a_second(site):
    site.profile("waivers: [{nodes: n2, reason: ticket 12, expires: 2999-01-01}]")
    (site.world / "broken-n2").touch()
    assert site.run("-k", "mounted") == 0
    assert (site.outcomes["mounted"], site.verdict["nodes"][1]["standing"]) == ("waived", "waived")
    assert site.run("--nodes", "n2") == 1
    assert "waivers of nodes and max_unavailable do not apply" in site.output
    (site.world / "broken-n3").touch()
    assert site.run() == 1
    assert [node["standing"] for node in site.verdict["nodes"]] == ["passed", "waived", "failed", "passed"]


def test_a_waived_node_hides_no_other_failure_of_its_check(site):
    site.profile("waivers: [{nodes: n2, reason: ticket 12, expires: 2999-01-01}]")
    site.checks("""
        def test_parts(subtests):
            with subtests.test(): raise NodesFailed("no /data", node="n2")
            with subtests.test(): raise Blocked("no room")
        def test_more(subtests):
            with subtests.test(): raise NodesFailed("no /data", node="n2")
            assert False, "something else"
        def test_too_little(): raise NodesFailed("no /data", node="n2", shortfall="no other node was reached")
    """)
    assert site.run() == 1
    assert site.outcomes == {"is_reachable": "passed", "parts": "failed", "more": "failed", "too_little": "blocked"}


@pytest.mark.parametrize("workers", ["0", "2"])
def test_named_nodes_are_tested_and_no_others(site, workers):
    site.nodes(n4={"unusable": "not Ready", "broken": True})
    assert site.run("--nodes", "n[1-2]", "--nodes", "?3", "--set", "gpus.sample=1", "-n", workers) == 0
    assert visited(site) == list(standings(site)) == ["n1", "n2", "n3"]
    assert set(site.outcomes) == {"is_reachable", "mounted"}
    assert "--nodes" in site.records["mounted"]["rerun"]
    assert "were left out" in site.output

    assert site.run("--nodes", "n[4-5],x*", "-n", workers) == 4
    assert "there is no node n5, x*" in site.output
    assert "Traceback" not in site.output
    assert not (site.world / "visited").exists()
    assert not (site.reports / "verdict.json").exists()


@pytest.mark.parametrize("nodes", ["", "n[1-", "n;1"])
def test_a_wrong_list_of_nodes_is_refused_before_any_contact(site, nodes):
    assert site.run("--nodes", nodes) == 4
    assert "--nodes: " in site.output
    assert not (site.world / "preflights").exists()


def test_samples_of_successive_nights_cover_every_node(site):
    for _ in range(2):
        assert site.run("--set", "gpus.sample=2") == 0
    assert visited(site) == ["n1", "n2", "n3", "n4"]
    assert sorted(standings(site).values()) == ["not_sampled", "not_sampled", "passed", "passed"]
