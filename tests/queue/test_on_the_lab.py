"""The queue's tasks on a real Ray."""

import pytest

from seatrial import cleanup, evidence, waiting
from seatrial.clients.queue.task import task_of
from seatrial.errors import Blocked, Failed
from seatrial.systems import Systems

pytestmark = pytest.mark.lab


@pytest.fixture
def connect(lab, make_run):
    profile = lab("queue")
    made = []

    def make(*settings, ray=profile["ray"], **keys):
        made.append(Systems(make_run({"ray": ray, "queue": profile["queue"] | keys}, *settings)))
        return made[-1]["queue"]

    yield make
    evidence.end()
    for systems in made:
        assert cleanup.remove(systems, systems.run.ledger.pending()) == []
        systems.close()


def test_a_sites_own_script_runs_in_its_directory_and_is_followed_on_ray(connect, tmp_path):
    (tmp_path / "stock.py").write_text("import time\nprint('from the site')\ntime.sleep(1)\n")
    keys = {"entrypoint": "python stock.py", "runtime_env": {"working_dir": str(tmp_path)}, "task_time": "1s"}
    task = connect(**keys).queue.round_trip()
    assert not task.failure
    assert "from the site" in task.log


def test_another_process_can_stop_and_remove_a_task_that_is_still_running(connect):
    owner = connect("timeouts.start=10m")
    task = owner.queue.submit("sleep 600", purpose="abandoned")
    stranger = connect()
    jobs = stranger.ray.dashboard.jobs

    def running():
        return [job for job in jobs() if task_of(job) == task.name and job.status == "RUNNING"]

    waiting.wait("the task to run", running, within=120)
    things = [thing for thing in stranger.leftovers() if thing.name == task.name]
    evidence.end()
    stranger.remove(things)
    owner.run.ledger.strike(things)

    assert len(things) == 1
    assert task.name not in map(task_of, jobs())
    assert task.name not in stranger.queue.api.running().text


def test_a_ray_that_cannot_be_reached_blocks_the_queue_rather_than_failing_it(connect, lab):
    system = connect(ray={"dashboard": lab("ray")["ray"]["dashboard"], "token": "not-the-one"})
    with pytest.raises(Blocked, match="followed on Ray, whose preflight did not pass"):
        system.queue.round_trip()


def test_a_gpu_task_that_cannot_run_says_why(connect):
    with pytest.raises(Failed, match=r"a GPU task did not run: .*exit code 127.*no-such-python"):
        connect(cluster_python="no-such-python").queue.gpu_task()


def test_cancel_stops_a_running_task_on_the_processs_one_ray(connect):
    system = connect()
    assert system.ray is system.systems["ray"].cluster
    task = system.queue.submit("sleep 600")
    system.queue.wait_until_started(task)

    assert system.queue.cancel(task)
    assert task.job.status == "STOPPED"
