import contextlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from seatrial import reports, verdict
from seatrial.records import (
    SCHEMA,
    Attachment,
    CheckRecord,
    GpuResult,
    Measurement,
    Moment,
    NodeResult,
    RunRecord,
    Selection,
    Step,
    SystemInfo,
)

START = 1_780_000_000.0
DAY = 86_400


class Make:
    """Records of runs that never took place."""

    HOSTILE = "</script></pre>\"'><img src=x onerror=window.hacked=1><script>window.hacked=1</script>]]>{{7*7}}|[a](b)é"

    @staticmethod
    def check(name, outcome="passed", system="kai", **fields):
        fields.setdefault("reason", "" if outcome == "passed" else f"the cause of {name}")
        return CheckRecord(f"{system}/test_things.py::test_{name}", system, outcome, **fields)

    @staticmethod
    def run(*checks, night=0, site="staging", version="v1", of=None, **fields):
        start = START + night * DAY
        for check in checks:
            check.start = check.start or start
        return RunRecord(
            SCHEMA,
            f"run{night:05}",
            site,
            verdict.decide(checks, whole=not (fields.get("stopped") or fields.get("left_behind"))),
            Selection("-m gpu" if of else "", len(checks), of or len(checks)),
            {check.system: SystemInfo(version) for check in checks},
            list(checks),
            start,
            **{"seconds": 61.0, "seatrial": "1.0", **fields},
        )

    @classmethod
    def sweep(cls, size, failed=(), **fields):
        def node(number):
            standing = "failed" if number in failed else "passed"
            gpus = [GpuResult(f"{number}.{n}", standing if n == 3 else "passed", "NVIDIA H100") for n in range(8)]
            return NodeResult(f"gpu-{number}", standing, "a card has fallen off the bus" * (number in failed), gpus)

        nodes = [node(number) for number in range(size)]
        return cls.check("every_gpu_is_healthy", "failed" if failed else "passed", "slurm", nodes=nodes, **fields)

    @classmethod
    def varied(cls, night=0):
        """Every outcome, and every kind of evidence."""
        at = START + night * DAY
        preemption = cls.check(
            "urgent_pod_preempts",
            proves="The low-priority pod is evicted for the high-priority one.",
            markers=["kai", "smoke"],
            seconds=9.0,
            steps=[Step("Wait for the victim to run", at, at + 1, True, "Running on gpu-1")],
            timeline=[
                Moment(at, "victim", "Pending", "waiting"),
                Moment(at + 1, "victim", "Running", "running"),
                Moment(at + 3, "urgent", "Pending", "waiting"),
                Moment(at + 5, "victim", "Evicted", "bad"),
                Moment(at + 5.01, "victim", "gone", "done"),
                Moment(at + 6, "urgent", "Running", "running"),
            ],
            measurements=[Measurement("time to preempt", 3 + night / 10, "s")],
            retries=["429 from the API server"],
            caveats=["Memory limits were not enforced."],
        )
        gang = cls.check(
            "gang_starts_together",
            "failed",
            reason="1 of 2 members was bound to gpu-3 while the other was refused",
            hint="Look at the pod group's `minMember`.",
            proves="No member of a gang is bound until all can be.",
            rerun="seatrial run --site staging kai/test_things.py::test_gang_starts_together",
            steps=[Step("Wait for the refusal", at, at + 2)],
            attachments=[Attachment("events", "Scheduled: gang-0 to gpu-3")],
            measurements=[Measurement("bandwidth", 80, "GB/s", 100)],
        )
        run = cls.run(
            cls.check("is_reachable", markers=["preflight"]),
            preemption,
            gang,
            cls.check("gpu_is_shared", "blocked", reason="no GPU came free in 5m"),
            cls.check("job_resumes", "waived", "lsf", waiver="failed, waived until 2099-01-01: ticket 7"),
            cls.check("client_connects", "not_applicable", "ray"),
            cls.sweep(4),
            night=night,
            of=90,
            calls={"kai": 1234},
            notices=["The waiver for ray/* has expired."],
        )
        run.systems["kai"] = SystemInfo("v0.17.0", stand_in=True, simulated_gpus=True)
        return run

    @classmethod
    def hostile(cls, night=0):
        """Markup in every text that a cluster or a profile can supply."""
        text = cls.HOSTILE
        check = cls.check(
            f"x[{text}]",
            "failed",
            **dict.fromkeys(("reason", "hint", "proves", "rerun"), text),
            **{name: [text] for name in ("markers", "creates", "retries", "caveats")},
            steps=[Step(text, START, START + 1, False, text)],
            attachments=[Attachment(text, text)],
            measurements=[Measurement(text, float("nan"), text, 1), Measurement(text, 2, text)],
            timeline=[Moment(START, text, text, "bad"), Moment(START, "b", text, "paused")],
            nodes=[NodeResult(text, "failed", text, [GpuResult(text, "failed", text, text)])],
        )
        lists = {name: [text] for name in ("notices", "left_behind", "kept")}
        run = cls.run(check, night=night, site=text, version=f"{text}{night}", stopped=text, **lists)
        run.selection.expression = text
        run.systems["kai"].facts[text] = text
        return run


@pytest.fixture(scope="session")
def make():
    return Make


@pytest.fixture
def publish(tmp_path):
    """Writes the reports of some runs as the controller does, one after another, and gives the folder."""

    def write(*runs, folder=tmp_path / "out"):
        for run in runs:
            reports.prepare(folder)
            assert reports.write_all(run, folder) == []
        return folder

    return write


@pytest.fixture(scope="session")
def program():
    """Finds the first of some programs. Without any the test is skipped, except in CI."""

    def find(*names):
        if found := next(filter(None, map(shutil.which, names)), None):
            return found
        assert not os.environ.get("CI"), f"{names[0]} is not on PATH"
        return pytest.skip(f"{names[0]} is not on PATH")

    return find


@pytest.fixture(scope="module")
def browser(program):
    """For one module only: Playwright keeps an event loop running, which would get in other tests' way."""
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--no-first-run", *quiet])


@pytest.fixture
def visit(browser):
    """Opens a file in a browser that is offline. The page may neither raise an error nor ask for anything."""
    contexts, trouble = [], []

    def open_(file, **options):
        contexts.append(browser.new_context(offline=True, **{"viewport": {"width": 1280, "height": 800}, **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url.startswith(("http", "ws")) and trouble.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_
    for context in contexts:
        context.close()
    assert trouble == []


class Webhook(ThreadingHTTPServer):
    """A webhook on loopback. `answer` takes a request's path, and gives the status, the headers and the text."""

    key = "q7w3e9r1t5y8u2i6"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/in/{self.key}"
        self.posts = []
        self.answer = lambda path: (200, {}, "ok")
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def bodies(self):
        return [body for _, body in self.posts]

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.headers["Content-Type"] == "application/json"
        self.server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        code, headers, text = self.server.answer(self.path)
        with contextlib.suppress(OSError):
            self.send_response(code)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook():
    server = Webhook()
    yield server
    server.close()
