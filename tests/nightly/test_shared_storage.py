"""The example of a site's own check, on this machine."""

import importlib.util
import subprocess
from contextlib import closing

import pytest

from seatrial import NodesFailed, NotApplicable, Systems, shipped
from seatrial.fleet.site import fleet_of


@pytest.fixture
def check(make_run, operator):
    """Runs it with other settings. A program in `bin` replaces the machine's own."""
    spec = importlib.util.spec_from_file_location(
        "example", shipped.ROOT / "examples/site-checks/test_shared_storage.py"
    )
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    folder = operator.put("shared/theirs", "").parent
    (folder.parents[1] / "bin").mkdir()
    kind = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[1]
    run = make_run({"machines": {"host": "local://", "setup": f"PATH={folder.parents[1]}/bin:$PATH"}})

    def check_(**settings):
        vars(example).update({"FOLDER": str(folder), "TYPES": [kind], "MEGABYTES": 1, "SLOWEST": 0, **settings})
        with closing(Systems(run)) as systems:
            example.test_shared_storage(fleet_of(systems, "machines"))

    yield check_
    assert [path.name for path in folder.iterdir()] == ["theirs"]


def test_sound_storage_passes_with_its_speed(check, record):
    check()
    (sample,) = record.samples
    assert 0 < sample.value <= 100
    with pytest.raises(NotApplicable):
        check(FOLDER="")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"TYPES": ["lustre"]}, "is not mounted"),
        ({"FOLDER": "/no/such/folder"}, "No such file"),
        ({"FOLDER": "/proc", "TYPES": ["proc"]}, "failed to create file"),
        ({"SLOWEST": 1000}, "under 1,000 MB/s"),
    ],
)
def test_each_fault_names_the_node_and_the_cause(check, settings, said):
    with pytest.raises(NodesFailed, match=said) as failure:
        check(**settings)
    [node] = failure.value.nodes
    assert f"{node}: {failure.value.reason_for(node)}" == failure.value.reason


def test_a_write_that_no_signal_ends_is_not_waited_for(check, operator):
    operator.program("../bin/dd", "exec setsid sleep 600")  # out of the reach of `timeout`, as on a dead mount
    with pytest.raises(NodesFailed, match="the mount is dead"):
        check(SECONDS=1)
