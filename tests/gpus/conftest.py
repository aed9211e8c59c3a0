import pytest

from seatrial.fleet.fleet import Fleet


@pytest.fixture
def fleet(make_run):
    def make(cluster, *settings, reader=None, **gpus):
        return Fleet(make_run({"slurm": {"host": "local://"}, "gpus": gpus}, *settings), cluster, reader)

    return make
