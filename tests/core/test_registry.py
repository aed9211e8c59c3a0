import pickle
import subprocess
import sys
import textwrap

import pytest

from seatrial import registry
from seatrial.errors import BadInput, NotApplicable
from seatrial.profile import Profile, model, parse_profile, reference
from seatrial.systems import TITLES, Systems

PLUGIN = """
from dataclasses import replace
from seatrial import System, SystemEntry, SystemSection

class Section(SystemSection):
    "A scheduler."
    host: str
    "Where it is."

class Client(System):
    preflight = remove = leftovers = free_gpus = examine = survey = None

    def __init__(self, run):
        super().__init__(run)
        self.closed = False
        self.base = self.systems["base"] if self.name == "top" else None

    def close(self):
        self.closed = True
        super().close()

class Base(Client):
    name = "base"

class Top(Client):
    name = "top"

BASE = SystemEntry("base", "Base", section=Section, client=Base, suite="json", fleet=True)
TOP = SystemEntry("top", "Top", section=SystemSection, client=f"{__name__}:Top", suite="json", needs=["base"])
"""
BOTH = {"base": {"host": "h"}, "top": {}}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install("a", source, base="BASE")` puts the package `a` on the path, with these entry points."""

    def forget():
        for cached in (registry.entry_points, registry.entries, model.full_model):
            cached.cache_clear()

    def install(package, source="", **points):
        (tmp_path / f"{package}.py").write_text(PLUGIN + textwrap.dedent(source))
        (about := tmp_path / f"{package}-1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        rows = "".join(f"{name} = {package}:{target}\n" for name, target in points.items())
        (about / "entry_points.txt").write_text(f"[seatrial.systems]\n{rows}")
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    yield install
    forget()
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def profile(sections, *settings):
    return parse_profile({"name": "test", **sections}, settings, source="test")


def test_our_entries_agree_with_the_typed_profile():
    for entry in registry.BUILT_IN:
        assert Profile.model_fields[entry.name].annotation == registry.load(entry.section) | None
        assert (registry.suite_folder(entry.suite) / "test_preflight.py").is_file()


def test_a_plugin_gets_a_section_that_is_checked_described_and_sent_to_workers(install):
    install("plug", base="BASE", top="TOP")
    site = profile(BOTH | {"gpus": {"inventory": [{"system": "base"}]}}, "base.host=other")

    assert (site.systems, site.section("base").host, TITLES["top"]) == (["base", "top"], "other", "Top")
    assert pickle.loads(pickle.dumps(site)) == site
    assert profile(BOTH, "top=false").systems == ["base"]
    assert "| `host` | required | Where it is. |" in reference.markdown()
    schema = reference.json_schema()
    assert {"const": False} in schema["properties"]["base"]["anyOf"]
    assert "base" in schema["$defs"]["NodeGroup"]["properties"]["system"]["anyOf"][0]["enum"]
    for wrong, says in (
        ({"base": {"hots": "h"}}, "base.hots: unknown key. Did you mean host?"),
        ({"base": None}, "base.host: is required. Where it is."),
        ({"top": {}}, "top needs a base section with host"),
        (BOTH | {"gpus": {"inventory": [{"system": "top"}]}}, "expected one of kubernetes, lsf, slurm, machines, base"),
    ):
        with pytest.raises(BadInput) as raised:
            profile(wrong)
        assert says in raised.value.reason


def test_one_system_uses_the_one_connection_to_another(install, make_run):
    install("plug", base="BASE", top="TOP")
    systems = Systems(make_run(BOTH))
    shared, by_hand = systems["top"], sys.modules["plug"].Top(systems.run)

    assert shared.base is systems["base"] is not by_hand.base
    shared.close()
    by_hand.close()
    assert (shared.base.closed, by_hand.base.closed) == (False, True)
    systems.close()
    assert shared.base.closed
    with pytest.raises(NotApplicable, match="the profile has no ray section"):
        systems["ray"]
    with pytest.raises(BadInput, match="there is no system pbs"):
        systems["pbs"]


@pytest.mark.parametrize(
    ("name", "source", "says"),
    [
        ("base", "import absent", "ModuleNotFoundError: No module named 'absent'"),
        ("base", "del BASE", "has no attribute 'BASE'"),
        ("base", "BASE = Base", "plug:BASE is not a seatrial.SystemEntry named base"),
        ("other", "", "plug:BASE is not a seatrial.SystemEntry named other"),
        ("slurm", "", "there is a system of that name already"),
        ("gpu", "", "seatrial uses that name"),
        ("My-System", "", "a system's name is a small letter"),
        ("timeouts", "BASE = replace(BASE, name='timeouts')", "a profile uses that name"),
        ("section", "BASE = replace(BASE, name='section')", "a profile uses that name"),
        ("base", "BASE = replace(BASE, section=dict)", "its section is not a subclass"),
        ("base", "BASE = replace(BASE, client='plug:Absent')", "has no attribute 'Absent'"),
        ("base", "BASE = replace(BASE, suite='absent')", "its suite absent is not a package"),
        ("base", "BASE = replace(BASE, needs=['pbs'])", "it needs the system pbs, which is not installed"),
        ("base", "BASE = replace(BASE, options={'--image': ('host', 'X')})", "has the option --image already"),
    ],
)
def test_a_broken_or_clashing_plugin_is_named_with_its_fault(install, name, source, says):
    install("plug", source, **{name: "BASE"})
    with pytest.raises(BadInput) as raised:
        profile({"lsf": {"host": "local://"}})
    assert f"cannot use the system {name} of the package plug: " in raised.value.reason
    assert says in raised.value.reason


def test_two_packages_cannot_add_one_system(install):
    install("one", base="BASE")
    install("other", base="BASE")
    with pytest.raises(BadInput, match="base of the package one and of other: there is a system of that name"):
        registry.entries()


def test_a_broken_plugin_stops_runs_and_commands_and_no_unrelated_project(install, tmp_path):
    install("plug", "import absent", base="BASE")
    (tmp_path / "site.yaml").write_text("lsf: {host: 'local://'}")
    (tmp_path / "test_own.py").write_text(
        "import sys, pytest\n"
        "@pytest.mark.base\n"
        "def test_light(): assert not {'plug', 'seatrial.profile', 'seatrial.systems'} & set(sys.modules)\n"
    )

    def call(*words):  # `-m` puts the folder, and so the plugin, on the path
        return subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert (done := call("pytest", "--strict-markers")).returncode == 0, done.stdout
    site = "--site=site.yaml"
    for words in (["pytest", site], ["seatrial", "run", site], ["seatrial", "init"], ["seatrial", "doctor", site]):
        done = call(*words)
        assert done.returncode == 4, words
        assert "cannot use the system base of the package plug" in done.stderr
        assert "Traceback" not in done.stderr + done.stdout
