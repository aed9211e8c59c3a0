import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from seatrial import evidence, naming, redaction
from seatrial.lab import visiting
from seatrial.profile import parse_profile
from seatrial.records import CheckRecord
from seatrial.reports.terminal import console
from seatrial.run import Run, RunFolder

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# There is one lab, and tests break it on purpose. Its parts fall into three lanes that have nothing in common, and one
# worker runs each lane's tests. A test's lane is that of its folder, or of the part in its marker: `lab("slurm")`.
# The other tests that need the lab follow those of Ray's lane, and have the lab to themselves.
LANES = {
    **dict.fromkeys(("batch", "lsf", "machines", "shell", "slurm", "sshd"), "batch"),
    **dict.fromkeys(("kai", "kubernetes", "lab_kubernetes"), "kubernetes"),
    **dict.fromkeys(("queue", "ray"), "ray"),
}
ALONE = "alone"


def lane_of(item):
    """None for a test that needs no lab."""
    if item and ((mark := item.get_closest_marker("lab")) or "lab" in item.fixturenames):
        return LANES.get(mark.args[0] if mark and mark.args else item.path.parent.name, ALONE)
    return None


class Sharing:
    """A worker holds a shared lock through its lane's tests. A test that goes beyond its lane waits for the others."""

    def __init__(self, folder):
        self._lock, self._lane = os.open(folder, os.O_RDONLY), None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item, nextitem):
        self._lane = lane_of(item)
        if self._lane not in (None, ALONE):
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            if not lane_of(nextitem):
                fcntl.flock(self._lock, fcntl.LOCK_UN)

    def ask_for(self, parts):
        if {LANES.get(part) for part in parts} != {self._lane}:
            fcntl.flock(self._lock, fcntl.LOCK_EX)


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Sharing(Path(config.option.basetemp).parent), "lab-sharing")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(lane_of, items):
        item.add_marker(pytest.mark.xdist_group(lane_of(item).replace(ALONE, "ray")))
    # The wheel is built while its test waits for the lanes to end.
    items.sort(key=lambda item: (lane_of(item) == ALONE, lane_of(item) == ALONE and "installed" not in item.nodeid))


@pytest.fixture(autouse=True)
def _own_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    for name in ("SEATRIAL_SITE", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _no_secrets_of_other_tests(monkeypatch):
    for name, empty in (("_known", frozenset()), ("_suspected", frozenset()), ("_environment", None)):
        monkeypatch.setattr(redaction, name, empty)


@pytest.fixture
def record():
    """The evidence that the code under test records."""
    check = CheckRecord("a/test_a.py::test_a", "a")
    evidence.begin(check)
    yield check
    evidence.end()


@pytest.fixture
def make_run(record):
    """`make_run({"ray": {...}}, "timeouts.call=1s")` gives a `Run` for that profile."""
    folders = []

    def make(sections, *settings):
        folders.append(RunFolder(naming.new_run_id()))
        folders[-1].enter()
        return Run(folders[-1], parse_profile({"name": "test", **sections}, settings, source="test"))

    yield make
    for folder in folders:
        folder.leave(remove=True)


@pytest.fixture(scope="session")
def lab(pytestconfig):
    """`lab("kai")` starts those parts of the lab, keeps them up for the session, and gives its profile as a dict."""

    with ExitStack() as stack:

        def need(*parts):
            if sharing := pytestconfig.pluginmanager.get_plugin("lab-sharing"):
                sharing.ask_for(parts)
            notices = []
            profile = stack.enter_context(visiting.visit(parts, console(), notices.append))
            if left_out := [notice for notice in notices if "is left out" in notice]:
                assert not os.environ.get("CI")
                pytest.skip(left_out[0])
            return profile

        yield need
