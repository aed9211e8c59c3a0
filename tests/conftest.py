import os
from contextlib import ExitStack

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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """There is one lab, and tests break it on purpose, so one worker runs them all."""
    for item in items:
        if "lab" in item.fixturenames or item.get_closest_marker("lab"):
            item.add_marker(pytest.mark.xdist_group("lab"))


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
def lab():
    """`lab("kai")` starts those parts of the lab, keeps them up for the session, and gives its profile as a dict."""

    with ExitStack() as stack:

        def need(*parts):
            notices = []
            profile = stack.enter_context(visiting.visit(parts, console(), notices.append))
            if left_out := [notice for notice in notices if "is left out" in notice]:
                assert not os.environ.get("CI")
                pytest.skip(left_out[0])
            return profile

        yield need
