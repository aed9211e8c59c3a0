"""We remove only what is ours, and forget only what is gone."""

import json
import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from seatrial import cleanup, dead_runs, naming
from seatrial.cli import main
from seatrial.clients.batch import Status
from seatrial.clients.queue.removal import require_over
from seatrial.clients.ray.dashboard import JobState
from seatrial.clients.ray.removal import is_ours
from seatrial.clients.ray.scripts import python_command
from seatrial.errors import Blocked, Failed
from seatrial.files import state_folder
from seatrial.ledger import Ledger, Thing
from seatrial.profile import load_profile
from seatrial.run import RunFolder
from seatrial.systems import Systems

NOW = int(time.time())
PAST, SOON = NOW - 3600, NOW + 36_000
DATED = [f"seatrial-baseline-{part}-train" for part in ("20261224", "12242026", "00000001", "deadbeef", "99999999")]
PLAUSIBLE = [f"seatrial-baseline-{at:08x}-{tag}" for at in (PAST, SOON) for tag in ("train", "run01", "a100x")]


def released(purpose, expires=PAST, run="k3x9a0qz"):
    """A name as the first release made them, with a random tag."""
    return f"seatrial-{run}-{expires:08x}-p7w2m-{purpose}"


def test_the_check_code_covers_the_whole_name_and_the_first_release_can_read_it():
    for purpose in ("", "slurm", "a very long purpose indeed"):
        name = naming.make_name(naming.Stamp("abcdefgh", 1), purpose)
        assert re.fullmatch(r"seatrial-abcdefgh-00000001-[a-z0-9]{5}(-[a-z-]{1,15})?", name)
        assert naming.is_ours(name, marked=False)
    assert naming.is_ours(ours := naming.make_name(naming.Stamp("k3x9a0qz", PAST), "a"), marked=False)
    assert sum(naming.is_ours(f"{ours}-copy{n}", marked=False) for n in range(1000)) < 10


def test_names_do_not_repeat_among_the_writers_of_a_run(tmp_path):
    def names(_):
        serial = Ledger(tmp_path / "ledger").next_serial
        return [naming.make_name(naming.Stamp("k3x9a0qz", SOON), "sweep", serial) for _ in range(2500)]

    with ThreadPoolExecutor() as pool:
        assert len({name for some in pool.map(names, range(4)) for name in some}) == 10_000


def test_work_folders_are_known_by_their_code_or_by_what_they_hold(make_run, tmp_path):
    run = make_run({"slurm": {"host": "local://", "work_dir": str(tmp_path)}})
    ours = {run.name("slurm"): "1.out", released("slurm"): "writable", released("slurm", SOON): ""}
    theirs = {f"{name}-slurm": file for name, file in zip(DATED, ["", "writable", "a", "a", "a"], strict=True)}
    theirs |= {f"{name}-slurm": "weights.pt" for name in PLAUSIBLE} | {released("notes-slurm"): ".git"}
    for name, file in (ours | theirs).items():
        (tmp_path / name).mkdir()
        (tmp_path / name / file).touch()
    system = Systems(run)["slurm"]
    try:
        with pytest.raises(Failed, match="so it is not removed"):
            system.folders.remove([Thing("slurm", "folder", f"{DATED[0]}-slurm", str(tmp_path))])
        system.folders.remove(system.folders.existing())
    finally:
        system.close()
    assert {path.name for path in tmp_path.iterdir()} == set(theirs)


@pytest.mark.parametrize(
    ("system", "account"),
    [
        ("slurm", "   WorkDir={0}\n   StdOut={0}/1.out\n"),
        ("lsf", "Submitted from host <a>, CWD <{0:.30}\n                     {1}>;"),
    ],
)
def test_batch_jobs_are_known_by_their_code_or_by_their_work_folder(make_run, system, account):
    run = make_run({system: {"host": "local://"}})
    ours = [run.name("new"), released("old")]

    def details(jobs):
        folder = f"/home/tester/{released(system)}" if jobs[0].name == ours[1] else "/home/tester/training"
        return f"JobName={jobs[0].name}\n" + account.format(folder, folder[30:])

    listed = [Status("1", "RUN", "running", name) for name in (*ours, *DATED, *PLAUSIBLE, f"{ours[1]}-copy")]
    assert [thing.name for thing in Systems(run)[system].folders.jobs_among(listed, details)] == ours


def test_ray_jobs_are_known_by_their_code_their_script_or_their_time(make_run):
    run = make_run({"ray": {"dashboard": "http://127.0.0.1:1"}})
    exits = shlex.join(["sh", "-c", "echo 'a'; exit $3", "sh", "0123abcd", "4567abcd", "7"])
    for job in [
        JobState(run.name("own"), "RUNNING", entrypoint="python train.py"),
        JobState(released("probes"), "RUNNING", entrypoint=python_command("python", "ray/heartbeat.py", 1)),
        JobState(released("exit"), "FAILED", entrypoint=exits),
        JobState(released("own"), "RUNNING", entrypoint="python train.py", began=PAST - run.timeouts.lifetime + 2),
    ]:
        assert is_ours(run, job)
    for name in (*DATED, *PLAUSIBLE):
        assert not is_ours(run, JobState(name, "RUNNING", entrypoint="python train.py", began=NOW))


@pytest.mark.parametrize("system", ["slurm", "lsf", "ray", "queue"])
def test_a_kind_that_a_system_does_not_know_stays_in_the_ledger(make_run, system):
    keys = {"ray": {"dashboard": "http://127.0.0.1:1"}, "queue": {"url": "http://127.0.0.1:1"}}
    run = make_run({system: keys.get(system, {"host": "local://"})})
    thing = run.ledger.record(Thing(system, "volume", run.name("data")))
    [stuck] = cleanup.remove(Systems(run), [thing])
    assert "cannot remove an object of kind 'volume'" in str(stuck)
    assert run.ledger.pending() == [thing]


def test_what_cannot_be_stopped_without_rays_dashboard_is_not_called_removed(make_run):
    run = make_run({"ray": {"client": "ray://127.0.0.1:1"}})
    with pytest.raises(Blocked, match="dashboard"):
        Systems(run)["ray"].remove([Thing("ray", "job", released("job"))])
    api = SimpleNamespace(running=lambda: SimpleNamespace(text=json.dumps([released("busy")])))
    require_over(run, api, [released("over")])
    with pytest.raises(Failed, match="still lists 1 task"):
        require_over(run, api, [released("busy")])


class Cluster:
    """Lists and removes things of the kind `file`. It says that it removed a `sticky` one, and does not."""

    def __init__(self):
        self.names, self.sticky = set(), set()

    def leftovers(self):
        return [Thing("queue", "file", name) for name in sorted(self.names)]

    def remove(self, things):
        self.names -= {thing.name for thing in things if thing.kind == "file"} - self.sticky
        cleanup.refuse_others(things, "file")


@pytest.fixture
def sites(tmp_path, monkeypatch, capsys):
    """Two sites that are both called `prod`. `clean` gives the exit code and the output."""
    clusters = {f"http://{place}.invalid": Cluster() for place in ("east", "west")}
    monkeypatch.setattr(Systems, "__getitem__", lambda systems, _: clusters[systems.run.profile.queue.url])

    def site(url):
        path = tmp_path / f"{url[7:11]}.yaml"
        path.write_text(f"name: prod\nqueue: {{url: '{url}'}}")

        def clean(*arguments):
            return main(["clean", "--site", str(path), *arguments]), "".join(capsys.readouterr())

        def dead_run(*kinds, run="k3x9a0qz", noted=True, expires=SOON):
            folder = RunFolder(run)
            folder.enter()
            folder.belongs_to("prod")
            if noted:
                dead_runs.note_addresses(folder, load_profile(path))
            for number, kind in enumerate(kinds):
                thing = folder.ledger.record(Thing("queue", kind, released(number, expires, run)), shared=True)
                clusters[url].names |= {thing.name} if kind == "file" else set()
            folder.leave(remove=False)
            return folder

        return SimpleNamespace(cluster=clusters[url], clean=clean, dead_run=dead_run)

    return [site(url) for url in clusters]


def test_a_date_is_no_expiry_even_if_the_run_is_named(sites):
    site = sites[0]
    site.cluster.names |= {*DATED, released("old")}
    assert site.clean("--run", "baseline")[0] == site.clean()[0] == 0
    assert site.cluster.names == set(DATED)
    assert cleanup.of_run(site.cluster.leftovers(), "baseline") == []


@pytest.mark.parametrize("noted", [True, False], ids=["addresses noted", "first release"])
def test_a_site_leaves_the_ledgers_of_its_namesake(sites, noted):
    east, west = sites
    folder = east.dead_run("file", noted=noted)
    code, said = west.clean()
    assert (code, len(folder.ledger.pending())) == (0, 1)
    assert "kept the ledger of run k3x9a0qz" in said
    assert "removed" not in said.lower()
    assert east.clean()[0] == 0
    assert (east.cluster.names, folder.path.exists()) == (set(), False)


@pytest.mark.parametrize(("noted", "expires"), [(True, SOON), (False, PAST)], ids=["noted", "expired"])
def test_a_ledger_goes_once_its_things_are_known_to_be_gone(sites, noted, expires):
    folder = sites[0].dead_run("file", noted=noted, expires=expires)
    sites[0].cluster.names.clear()
    assert sites[0].clean()[0] == 0
    assert not folder.path.exists()


@pytest.mark.parametrize(("kind", "cause"), [("volume", "of kind 'volume'"), ("file", "still there after 3 tries")])
def test_what_did_not_go_is_neither_called_removed_nor_forgotten(sites, kind, cause):
    site = sites[0]
    folder = site.dead_run("file", kind)
    site.cluster.sticky.add(released(1, SOON))
    code, said = site.clean()
    assert (code, cause in said) == (1, True)
    assert re.findall(r"^removed queue \w+ (\S+):", said, re.MULTILINE) == [released(0, SOON)]
    assert Thing("queue", kind, released(1, SOON)) in folder.ledger.pending()


def test_a_ledger_for_a_system_that_the_profile_lacks_is_kept(sites):
    folder = sites[0].dead_run()
    folder.ledger.record(Thing("slurm", "job", released("job")), shared=True)
    assert "this profile does not declare slurm" in sites[0].clean()[1]
    assert folder.ledger.pending()


def test_lines_of_another_shape_are_told_of_and_kept_and_the_rest_are_cleaned(sites):
    site = sites[0]
    folder = site.dead_run("file")
    entry = {"schema": 1, "event": "created", "check": "", "thing": asdict(Thing("queue", "file", "a"))}
    changes = [{"schema": 2}, {"event": "moved"}, {"thing": []}, {"thing": entry["thing"] | {"where": {}}}]
    lines = ["7", "[]", "{}", "null", "garbage", "[" * 50_000, *(json.dumps(entry | change) for change in changes)]
    with (folder.path / "ledger.jsonl").open("a") as file:
        file.write("\n" + "\n".join([*lines, '{"schema": 1, "event": "created", "che']))
    assert folder.ledger.unreadable() == list(range(3, 13))

    code, said = site.clean()
    assert (code, site.cluster.names) == (4, set())
    assert "damaged or from a newer seatrial, at lines 3, 4," in said
    assert folder.ledger.unreadable() == list(range(3, 13))
    assert "Nothing to remove" in site.clean()[1]


def test_an_endless_ledger_stops_no_other(sites):
    site = sites[0]
    endless = site.dead_run(run="a1111111")
    (endless.path / "ledger.jsonl").symlink_to("/dev/zero")
    site.dead_run("file")
    code, said = site.clean()
    assert (code, site.cluster.names, endless.path.exists()) == (4, set(), True)
    assert "too large for a ledger" in said


def test_only_run_folders_are_removed_from_the_state_folder(sites):
    sites[0].dead_run()
    runs = state_folder() / "runs"
    for name, site, files in [
        ("k3x9a0qz.bak", b"prod", ["alive"]),
        ("notes123", b"prod", []),
        ("binary12", b"\xff", ["alive"]),
    ]:
        (runs / name).mkdir()
        (runs / name / "site").write_bytes(site)
        for file in files:
            (runs / name / file).touch()
    assert sites[0].clean()[0] == 0
    assert sorted(path.name for path in runs.iterdir()) == ["binary12", "k3x9a0qz.bak", "notes123"]
