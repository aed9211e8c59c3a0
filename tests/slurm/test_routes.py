"""Scope and routes, from what Slurm's commands print."""

import pytest

from seatrial.clients.batch import JobSpec
from seatrial.clients.shell import Result, line
from seatrial.clients.slurm.system import connect
from seatrial.errors import NotAllowed

PARTITIONS = {
    "main": "Default=YES",
    "ga": "",
    "gb": "",
    "stopped": "State=DOWN",
    "condo": "AllowGroups=physics",
    "ours": "AllowGroups=physics,staff",
    "paid": "AllowAccounts=rich",
    "long": "AllowQos=long",
    "urgent": "PriorityTier=9",
    "secret": "Hidden=YES",
}


@pytest.fixture
def slurm(make_run, monkeypatch):
    """`slurm({"node": "partition,partition state gpus used"}, ...)`."""

    def make(nodes, /, *settings, reservations="", jobs="", **keys):
        system = connect(make_run({"slurm": {"host": "local://", **keys}}, *settings))
        system.trips = []
        rows = [(name, *[*text.split(), *["", "idle", "4", "0"][len(text.split()) :]]) for name, text in nodes.items()]
        answers = {
            "show partition": "".join(
                f"PartitionName={name} State=UP PriorityTier=1 PreemptMode=CANCEL {more}\n"
                for name, more in PARTITIONS.items()
            ),
            "show reservation": reservations,
            "show config": "SLURM_VERSION = 24.11\nPreemptType = preempt/partition_prio\n",
            "id -Gn": "tester staff\n",
            "sinfo": "".join(
                f"{name}|{partition}|{state}|0/8/0/8|1|100|0|gpu:{gpus}|gpu:{used}|none\n"
                for name, partitions, state, gpus, used in rows
                for partition in partitions.split(",")
            ),
            "--nodelist": jobs,
        }

        def answer(command):
            for partition, needs, refusal in (
                ("paid", "=rich", "Invalid account"),
                ("long", "qos=long", "Invalid qos"),
            ):
                if f"--partition={partition}" in command and needs not in command:
                    return Result(command, 1, "", f"allocation failure: {refusal} specification")
            return Result(command, 0, next((text for words, text in answers.items() if words in command), ""), "")

        def run_all(commands, **_):
            system.trips.append(commands)
            return [answer(line(command)) for command in commands]

        monkeypatch.setattr(system.shell, "run_all", run_all)
        return system

    return make


def routes(system):
    """Each node in scope with its partition, or why it has none."""
    return {n.name: n.queue if n.usable else n.for_launcher().as_listed().cause for n in system.known_nodes()}


def test_each_node_that_admits_us_is_reached_through_a_partition_of_its_own(slurm):
    nodes = {name: name for name in PARTITIONS if name != "urgent"}
    system = slurm(nodes | {"both": "urgent,gb", "preempting": "urgent,condo", "dead": "gb drained"})
    assert routes(system) == {
        **{name: name for name in ("main", "ga", "gb", "ours")},
        "stopped": "closed",
        "long": "reserved",
        "both": "gb",
        "preempting": "reserved",
        "dead": "unavailable",
    }
    why = {node.name: node.why for node in system.known_nodes()}
    assert "Invalid qos specification; set slurm.qos" in why["long"]
    assert "preempt those in condo; to use it, name it in slurm.partitions" in why["preempting"]


def test_the_profile_opens_the_routes_that_it_names(slurm):
    nodes = {"a": "paid", "b": "long", "c": "urgent,condo"}
    assert routes(slurm(nodes, account="rich", qos="long")) == {"a": "paid", "b": "long", "c": "reserved"}
    assert routes(slurm(nodes, partitions=["urgent"])) == {"c": "urgent"}


def test_the_profiles_partitions_narrow_the_scope_and_its_nodes_widen_it(slurm):
    nodes = {"a": "main", "b": "ga drained", "c": "gb", "d": "condo", "e": "paid"}
    assert routes(slurm(nodes, partition="main")) == {"a": "main"}
    system = slurm(nodes, partition="main", nodes="a,c,d,e,gone,spare", ignore_nodes=["a", "spare"])
    assert routes(system) == {"c": "gb", "d": "no_access", "e": "reserved"}
    assert [node.name for node in system.nodes_in_scope() if node.broken] == ["gone"]
    assert [node.name for node in system.launcher().nodes_outside_scope()] == ["a", "b"]


def test_partitions_without_gpus_do_not_hide_the_gpu_nodes(slurm):
    cpus = {"a": "main idle 0", "b": "ours idle 0"}
    assert routes(slurm(cpus | {"c": "ga", "d": "gb"}, partition="main")) == {"a": "main", "c": "ga", "d": "gb"}
    assert routes(slurm(cpus | {"c": "paid"}, partition="main")) == {"a": "main", "c": "reserved"}


def test_jobs_keep_to_the_named_nodes_wherever_those_are(slurm):
    system = slurm({"a": "main", "b": "gb"}, "only_nodes=b", partition="main", ignore_nodes=["b"])
    assert routes(system) == {"b": "gb"}
    assert system.free_gpus() == {"b": 4}
    assert system.confined(JobSpec("any")) == JobSpec("any", node="b", queue="gb")
    with pytest.raises(NotAllowed, match="a, which --nodes does not name"):
        system.jobs().submit(JobSpec("other", node="a"))


def test_reservations_count_before_they_show_in_a_nodes_state(slurm):
    text = "".join(
        f"ReservationName={name} StartTime=1 EndTime=2 Nodes={more}\n"
        for name, more in (
            ("new nodes", "n[1-2] Flags=MAINT,IGNORE_JOBS State=ACTIVE"),
            ("course", "n3 Flags=SPEC_NODES State=ACTIVE"),
            ("cores", "n4 NodeName=n4 CoreIDs=0-1 State=ACTIVE"),
            ("later", "n4 Flags=MAINT State=INACTIVE"),
        )
    )
    nodes = {"n1": "main maint", "n2": "main mixed", "n3": "main", "n4": "main"}
    assert list(routes(slurm(nodes, reservations=text)).values()) == ["closed", "closed", "reserved", "main"]
    ours = slurm(nodes, reservations=text, reservation="new nodes")
    assert list(routes(ours).values()) == ["main", "main", "reserved", "reserved"]


def test_gpus_of_an_idle_node_are_stuck_unless_a_suspended_job_has_them(slurm):
    system = slurm({"a": "main idle 4 4", "b": "main idle 4 4", "c": "main mixed 4 4"}, jobs="7|SUSPENDED|b|theirs\n")
    assert routes(system) == {"a": "faulty", "b": "main", "c": "main"}


def test_the_scope_takes_one_round_trip_and_serves_the_first_job(slurm):
    system = slurm({"a": "main", "b": "gb,paid"})
    system.nodes_in_scope()
    system.launcher().gpu_nodes()
    system.scheduler.require_possible(JobSpec("job"))
    assert len(system.trips) == 1
