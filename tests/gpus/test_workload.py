"""What is the same for a workload on every scheduler, with a launcher whose ranks are local shells."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from seatrial import evidence, nodenames
from seatrial.errors import Blocked, Busy, DidNotFinish, DidNotStart, Failed, NotAllowed, NotApplicable
from seatrial.fleet.fleet import Fleet
from seatrial.fleet.route import LauncherRoute
from seatrial.launcher import Launch, Launcher, Node, Output
from seatrial.visibility import VisibleGpus
from seatrial.workload import Workload


class Shells(Launcher):
    def __init__(self, run, *nodes):
        self.listed, self.troubles, self.ran_on, self.removed = list(nodes), {}, {}, []
        self.free = {node.name: node.gpus for node in nodes if not node.unusable}
        self.system = SimpleNamespace(name="slurm", gpu_pool="slurm", run=run, free_gpus=self.free.copy)
        self.system.launcher = lambda: self
        super().__init__(self.system)

    def nodes(self):
        return self.listed

    def start(self, request):
        return Ranks(self, request)


class Ranks(Launch):
    wait_until_running = read = None

    def __init__(self, launcher, request):
        self.launcher, self.script = launcher, request.script
        self.nodes = request.nodes or list(launcher.free)[: request.size]

    def wait(self):
        return [self.rank(rank, node) for rank, node in enumerate(self.nodes)]

    def rank(self, rank, node):
        if trouble := self.launcher.troubles.get(node):
            raise trouble
        env = os.environ | {"SEATRIAL_RANK": str(rank), "NODE": node}
        done = subprocess.run(["sh", "-c", self.script], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return Output(self.launcher.ran_on.get(node, node), done.stdout.decode())

    def remove(self):
        self.launcher.removed += self.nodes


@pytest.fixture
def shells(make_run):
    def make(*settings):
        run = make_run({"slurm": {"host": "local://"}}, *settings)
        return Shells(run, Node("a", 4), Node("b", 4), Node("c", 4, unusable="cordoned"), Node("cpu", 0))

    return make


def test_streams_exit_code_and_environment_come_back_as_they_are(shells):
    text = 'it\'s $HOME `id` "quoted"\n\n@seatrial end cards 0'
    script = 'printf %s "$TEXT"; printf "oops\\n\\n" >&2; exit "$SEATRIAL_RANK"'
    ranks = shells().run(Workload(script, nodes=["b", "a"], env={"TEXT": text}))
    assert [(r.rank, r.node, r.stdout, r.stderr, r.exit_code) for r in ranks] == [
        (0, "b", text, "oops\n\n", 0),
        (1, "a", text, "oops\n\n", 1),
    ]


def test_a_script_may_reopen_its_output_print_too_much_and_leave_a_process_behind(shells, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    reopens, floods, leaves = (
        shells().run(Workload(script))[0]
        for script in (
            "echo a; echo b >/dev/stdout; echo c >/dev/stderr",
            "seq 2000000; exit 3",
            f"cat {gate} & echo a",
        )
    )
    gate.write_text("")
    assert (reopens.stdout, reopens.stderr, leaves.stdout) == ("a\nb\n", "c\n", "a\n")
    assert (floods.stdout[:2], floods.stdout[-8:], floods.exit_code) == ("1\n", "2000000\n", 3)
    assert len(floods.stdout) <= 3_000_000


def test_gpus_are_reserved_on_distinct_nodes_and_given_back_also_after_trouble(shells):
    launcher = shells("gpu_budget=4")
    assert [rank.node for rank in launcher.run(Workload(":", nodes=2, gpus=2))] == ["a", "b"]
    launcher.troubles["b"] = DidNotStart("no such image")
    with pytest.raises(DidNotStart):
        launcher.run(Workload(":", nodes=2, gpus=2))
    assert launcher.run(Workload(":", nodes=["a"], gpus=4))[0].ok
    assert launcher.removed == ["a", "b", "a", "b", "a"]


@pytest.mark.parametrize(
    ("workload", "error", "says"),
    [
        (Workload(":", ["x"]), NotAllowed, "lists no node x"),
        (Workload(":", ["c"]), NotAllowed, "c takes no work: cordoned"),
        (Workload(":", ["cpu"], 1), NotAllowed, "cpu has 0 GPUs"),
        (Workload(":", 4, 1), NotApplicable, "needs 4 nodes with 1 GPU, and slurm has 3"),
        (Workload(":", 3, 1), Blocked, "c: cordoned"),
        (Workload(":", 2, 4), Blocked, "gpu_budget is 6"),
        (Workload(":", 2, 2, patience=0), Busy, "2 GPUs on each of 2 nodes"),
    ],
)
def test_work_that_cannot_run_gets_a_typed_reason(shells, workload, error, says):
    launcher = shells("gpu_budget=6")
    launcher.free["b"] = 1
    with pytest.raises(error, match=says):
        launcher.run(workload)


def test_output_that_is_cut_short_is_no_result(shells):
    with pytest.raises(DidNotFinish, match="on a stops before the script's end: Killed"):
        shells().results([Output("a", "Killed")])


@pytest.mark.parametrize(
    "wrong",
    [
        *({"nodes": nodes} for nodes in ("gpu-1", 0, ["a", "a"], 2.0, None, [1], [""])),
        *({"gpus": -1}, {"within": 0}, {"within": "5m"}, {"patience": -1}, {"env": {"A;B": "1"}}),
        *({"script": ["ls"]}, {"purpose": None}, {"image": 3}),
    ],
)
def test_a_workload_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong)).removesuffix("s")):
        Workload(**{"script": ":"} | wrong)


def test_as_many_quotes_as_are_accepted_fit_into_one_argument(shells):
    script = "echo ${#V}"
    assert shells().run(Workload(script, env={"V": "'" * 7050}))[0].stdout == "7050\n"
    with pytest.raises(ValueError, match="too many single quotes"):
        Workload(script, env={"V": "'" * 7060})


@pytest.mark.parametrize(
    ("ran_on", "says"), [([], "0 ranks"), (["a"], "1 rank, from a"), (["a", "a"], "2 ranks, from a, a")]
)
def test_a_lost_rank_or_two_on_one_node_is_no_result(shells, monkeypatch, ran_on, says):
    monkeypatch.setattr(Ranks, "wait", lambda self: [self.rank(*each) for each in enumerate(ran_on)])
    with pytest.raises(DidNotFinish, match=f"each of 2 nodes, and slurm returned {says}$"):
        shells().run(Workload(":", nodes=2))


@pytest.mark.parametrize("gpus", [0, 1])
def test_on_each_node_gives_results_for_reached_nodes_and_rows_for_all(shells, record, gpus):
    launcher = shells()
    launcher.listed += [Node("d", 4), Node("e", 4)]
    launcher.free |= {"d": 4, "e": 4}
    launcher.troubles["d"], launcher.ran_on["e"] = Busy("no free CPU"), "a"
    results = Fleet(launcher.system.run, LauncherRoute(launcher.system)).on_each_node('echo "$NODE"; exit 2', gpus=gpus)
    assert [(r.node, r.stdout, r.exit_code) for r in results] == [("a", "a\n", 2), ("b", "b\n", 2)]
    assert [row.standing for row in record.nodes] == ["passed", "passed", "unproven", "unproven", "failed"]
    assert "ran on 2 of 5 slurm nodes" in record.caveats[0]


def test_on_each_node_can_take_in_nodes_without_gpus_and_never_returns_nothing(shells):
    launcher = shells()
    fleet = Fleet(launcher.system.run, LauncherRoute(launcher.system))
    assert [result.node for result in fleet.on_each_node(":", all_nodes=True)] == ["a", "b", "cpu"]
    launcher.troubles = dict.fromkeys("ab", Busy("no free CPU"))
    with pytest.raises(Blocked, match="0 of 3"):
        fleet.on_each_node(":")
    with pytest.raises(Blocked, match="needs 64 GPUs, and no slurm node has over 4"):
        fleet.on_each_node(":", gpus=64)


@pytest.mark.parametrize(
    ("listing", "variable", "usable"),
    [
        ("GPU 0: A (UUID: GPU-a)\nGPU 1: A (UUID: GPU-b)", "1", ("GPU-b",)),
        ("GPU 0: A (UUID: GPU-b)", "3", ("GPU-b",)),
        ("GPU 0: A (UUID: GPU-a)\n  MIG 1g Device 0: (UUID: MIG-x)", "MIG-x", ("MIG-x",)),
        ("GPU 0: A (UUID: GPU-a)", "NoDevFiles", ()),
        ("Unable to determine the device handle for GPU-a", None, ()),
    ],
)
def test_which_gpus_work_can_use(listing, variable, usable):
    assert VisibleGpus.read(listing, variable).usable == usable


@pytest.mark.parametrize("value", [float("nan"), float("inf"), "3", None, 10**400])
def test_only_a_finite_number_is_recorded(record, value):
    for keep in (lambda: evidence.measure("rate", value), lambda: evidence.sample("rate", value, node="a")):
        with pytest.raises(Failed, match="not a finite number"):
            keep()
    assert record.measurements == record.samples == []


def test_host_lists_are_read_as_slurm_writes_them():
    assert nodenames.expand("r[1-2]n[08-09],viz-*") == ["r1n08", "r1n09", "r2n08", "r2n09", "viz-*"]
    for wrong in ("gpu-[3-1]", "gpu-[1-2", "a!b", "n[1-999999999]", "r[1-999]n[1-999]"):
        with pytest.raises(ValueError, match="nodes"):
            nodenames.expand(wrong)
