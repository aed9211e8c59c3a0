import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from seatrial import waiting

HERE = Path(__file__).parent
PRELUDE = """\
import os, signal, time
from pathlib import Path
import pytest
from seatrial import evidence, waiting
from seatrial.errors import *
pytestmark = pytest.mark.queue
WORLD = Path(os.environ["TOY"])
"""


class Project:
    """A site's repository with checks of its own, on the toy system."""

    def __init__(self, folder):
        self.folder = folder
        self.world = folder / "world"
        (self.world / "objects").mkdir(parents=True)
        (self.world / "gpus").write_text('{"a": 2, "b": 2}')
        self.env = {"TOY": str(self.world), "PYTHONPATH": str(HERE), "PYTEST_PLUGINS": "toy_system"}
        self.processes = []
        self.profile()

    def profile(self, extra=""):
        (self.folder / "toy.yaml").write_text("queue:\n  url: http://toy.invalid\n" + textwrap.dedent(extra))

    def checks(self, source):
        (self.folder / "test_site.py").write_text(PRELUDE + textwrap.dedent(source))

    def spawn(self, *command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT):
        process = subprocess.Popen(
            [sys.executable, *command],
            cwd=self.folder,
            env=os.environ | self.env,
            stdout=stdout,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def start(self, *arguments, **streams):
        return self.spawn("-m", "pytest", "--site", "toy.yaml", *arguments, **streams)

    def finish(self, process):
        self.output = process.communicate(timeout=300)[0]
        print(self.output)  # pytest shows it if the test fails
        return process.returncode

    def run(self, *arguments):
        return self.finish(self.start(*arguments))

    def seatrial(self, *arguments):
        return self.finish(self.spawn(str(HERE / "toy_system.py"), *arguments))

    def wait_for_objects(self, count):
        waiting.wait("the checks to create things", lambda: len(self.objects) >= count, within=120)

    @property
    def objects(self):
        return sorted(path.name for path in (self.world / "objects").iterdir())

    @property
    def reports(self):
        return self.folder / "seatrial-reports"

    @property
    def verdict(self):
        return json.loads((self.reports / "verdict.json").read_text())

    @property
    def records(self):
        return {check["id"].partition("::test_")[2]: check for check in self.verdict["checks"]}

    @property
    def outcomes(self):
        return {name: check["outcome"] for name, check in self.records.items()}


@pytest.fixture
def project(tmp_path, tmp_path_factory):
    project = Project(tmp_path)
    if sys.dont_write_bytecode:  # or else each of these processes would spend most of its time compiling
        cache = sys.pycache_prefix or str(tmp_path_factory.getbasetemp() / "bytecode")
        project.env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    yield project
    for process in project.processes:
        process.kill()
        process.wait()
