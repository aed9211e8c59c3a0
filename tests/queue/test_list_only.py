"""The queue with no Ray to follow tasks on, against services that answer in different shapes."""

import json
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from seatrial import naming, scenarios
from seatrial.clients.http.service import Reply
from seatrial.clients.queue.replies import complains, shows_work
from seatrial.clients.queue.scheduler import LIST_ONLY
from seatrial.clients.queue.system import connect
from seatrial.clients.queue.task import task_of
from seatrial.clients.ray.dashboard import JobState
from seatrial.errors import Blocked, Failed, Unreachable

SHAPES = {
    "names": lambda tasks: [task["name"] for task in tasks],
    "ids only": lambda tasks: {"running": [task["id"] for task in tasks]},
    "mapping": lambda tasks: {task["id"]: {"title": task["name"]} for task in tasks},
    "html": lambda tasks: "".join(f"<li>{task['name']}</li>" for task in tasks),
}


@pytest.fixture
def queue(make_run):
    """A client of a service that shows each task in `looks` readings of its list, and runs nothing."""
    servers = []

    def start(*settings, shape=SHAPES["names"], looks=4, statuses=(), lead=0, **keys):
        received, tasks, statuses = [], [], iter(statuses)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                if (status := next(statuses, 200)) == 200:
                    tasks.append({"name": received[-1]["name"], "id": str(uuid.uuid4()), "looks": looks})
                self.answer(status, f"queued as {tasks[-1]['id']}" if status == 200 else "no")

            def do_GET(self):
                for task in tasks:
                    task["looks"] -= 1
                self.answer(200, shape([task for task in tasks if task["looks"] >= 0]))

            def answer(self, status, body):
                self.send_response(status)
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

            def date_time_string(self, _=None):
                return super().date_time_string(time.time() + lead)

            def log_message(self, *_):
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        section = {"url": f"http://127.0.0.1:{servers[-1].server_port}", "task_time": "40ms", **keys}
        client = connect(make_run({"queue": section}, *settings)).queue
        client.received = received
        return client

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_round_trip_is_seen_in_any_shape_and_says_what_it_did_not_prove(queue, record, shape):
    task = queue(shape=SHAPES[shape]).round_trip()
    assert task.was_listed
    assert not task.failure
    assert record.caveats == [LIST_ONLY]


def test_a_task_that_leaves_too_soon_cannot_have_run(queue):
    assert "too soon for a script of 600s" in queue(task_time="10m", looks=1).round_trip().failure


def test_an_idle_queue_that_runs_nothing_fails_and_blocks_later_checks(queue):
    client = queue("timeouts.react=100ms", looks=0)
    with pytest.raises(Failed, match="accepted a task and never ran it"):
        client.round_trip()
    with pytest.raises(Blocked, match="an earlier task did not start"):
        client.several(3)
    assert len(client.received) == 1


def test_a_queue_that_is_busy_with_other_work_blocks(queue):
    client = queue("timeouts.react=100ms", "timeouts.pending=300ms", shape=lambda _: ["somebody's training"])
    with pytest.raises(Blocked, match="busy with other work"):
        client.round_trip()


def test_the_sites_entrypoint_and_runtime_env_are_sent_as_they_are(queue):
    stock = {"entrypoint": "python examples/scheduler/test.py", "runtime_env": {"working_dir": "/home/ray/src"}}
    client = queue(**stock)
    client.round_trip()
    (sent,) = client.received
    assert sorted(sent) == ["cpu", "entrypoint", "gpu", "memory", "name", "priority", "runtime_env", "timeout"]
    assert stock.items() <= sent.items()


def test_a_task_is_sent_again_only_if_it_surely_did_not_arrive(queue):
    client = queue(statuses=[429, 504])
    with pytest.raises(Unreachable, match="HTTP 504"):
        client.round_trip()
    assert len(client.received) == 2


@pytest.mark.parametrize(("status", "refused", "remarks"), [(422, True, 0), (500, True, 1), (200, False, 0)])
def test_how_a_malformed_task_may_be_refused(queue, record, status, refused, remarks):
    assert queue(statuses=[status]).malformed()[0] is refused
    assert len(record.caveats) == remarks


def test_cancel_says_that_it_cannot_stop_a_task_without_ray(queue):
    client = queue()
    task = client.submit("sleep 600", gpu=2, priority=0)
    assert {"entrypoint": "sleep 600", "gpu": 2, "priority": 0}.items() <= client.received[0].items()
    assert not client.cancel(task)
    client.wait(task)
    assert client.cancel(task)


def test_an_overlong_task_must_end_at_its_timeout(queue):
    assert queue(short_timeout=1).overlong().ended
    with pytest.raises(Failed, match="a task with a timeout of 1s was still running"):
        queue("timeouts.react=100ms", short_timeout=1, looks=10**6).overlong()


def test_tasks_that_did_not_compete_prove_no_order(queue):
    with pytest.raises(Blocked, match="did not compete"):
        queue(looks=6, order={"first": "lowest"}).contest()


@pytest.mark.parametrize(("first", "priorities"), [("highest", [5, 5, 6]), ("lowest", [6, 6, 5])])
def test_the_urgent_task_is_added_last(queue, first, priorities):
    client = queue(priority=5, order={"first": first, "cpu": 48})
    with pytest.raises(Blocked):
        client.contest()
    assert [(task["priority"], task["cpu"]) for task in client.received] == [(number, 48) for number in priorities]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"error": "no entrypoint"}', True),
        ('{"errors": [{"field": "cpu"}]}', True),
        ('{"ok": false}', True),
        ("Invalid task", True),
        ('{"error": null, "failed": 0, "ok": true}', False),
        ("queued", False),
    ],
)
def test_a_complaint_is_found_in_a_body(body, expected):
    assert complains(Reply(200, body)) is expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [("[]", False), ('{"status": "ok", "tasks": []}', False), ('{"tasks": [7]}', True), ('{"7": {"a": "b"}}', True)],
)
def test_an_empty_list_is_told_from_a_filled_one(body, expected):
    assert shows_work(Reply(200, body)) is expected


def test_a_job_that_only_mentions_a_task_is_not_that_task(make_run):
    name = make_run({"queue": {"url": "http://queue.example"}}).name("task")
    assert task_of(JobState("1", "RUNNING", entrypoint=f"python -c x SEATRIAL_TASK={name}")) == name
    assert task_of(JobState("2", "RUNNING", entrypoint=f"grep {name} queue.log")) is None


def test_a_task_that_starts_after_its_expiry_does_nothing():
    command = [sys.executable, "-c", scenarios.read("queue/task.py"), "600", str(time.time() - 1)]
    assert "had expired" in subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.mark.parametrize("lead", [3600, -3600])
def test_a_task_expires_by_the_clock_of_the_service(queue, lead):
    client = queue(lead=lead)
    task = client.submit()
    expires = float(client.received[0]["entrypoint"].split()[-2])
    assert expires - naming.read_name(task.name).expires == pytest.approx(lead, abs=60)


def test_a_command_that_is_a_list_is_refused_before_anything_is_sent(queue):
    client = queue()
    with pytest.raises(TypeError, match="one string, not a list"):
        client.submit(["echo", "hello"])
    assert client.received == []
