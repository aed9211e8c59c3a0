import pytest

from seatrial import Launcher, Workload

pytestmark = pytest.mark.tinyq


@pytest.mark.smoke
@pytest.mark.creates("1 job")
def test_job_runs_on_two_nodes(launcher: Launcher) -> None:
    """A job has a rank on each of two nodes, and each rank knows its number."""
    ranks = launcher.run(Workload('echo "$SEATRIAL_RANK $TINYQ_NODE"', nodes=2))

    assert [rank.stdout.split() for rank in ranks] == [["0", ranks[0].node], ["1", ranks[1].node]]
