"""The queues that the site's own users submit to."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.errors import Blocked

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = pytest.mark.kai


@pytest.mark.gpu
@pytest.mark.smoke
@pytest.mark.requires("kai.queues")
def test_site_queues_and_their_parents_exist(kai: Kai) -> None:
    """Each queue that the profile lists exists, and so do its ancestors."""
    gaps = kai.queues.tree().gaps(kai.section.queues)
    assert not gaps, "; ".join(gaps)


@pytest.mark.gpu
@pytest.mark.requires("kai.queues")
def test_site_queues_can_keep_their_promises(kai: Kai) -> None:
    """No listed queue has a quota that its parent cannot honour, or a limit of 0 by omission."""
    tree = kai.queues.tree()
    if not any(name in tree for name in kai.section.queues):
        raise Blocked("none of the queues in kai.queues exists")
    mistakes = tree.mistakes(kai.section.queues)
    assert not mistakes, "; ".join(mistakes)


@pytest.mark.gpu(needs=1)
@pytest.mark.requires("kai.canary_queues")
@pytest.mark.creates("1 pod in each queue of kai.canary_queues, one at a time")
def test_canary_runs_in_each_named_queue(kai: Kai) -> None:
    """A GPU pod runs in each of the site's queues that the profile opts in."""
    for name in kai.section.canary_queues:
        kai.running_pod(kai.site_queue(name), f"in {name}").delete()
