from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.clients.slurm import Slurm

pytestmark = pytest.mark.slurm


def fingerprint(item: tuple[int, bytes]) -> tuple[int, str]:
    import hashlib

    return item[0], hashlib.sha256(item[1]).hexdigest()


@pytest.mark.creates("1 array of 4 tasks", "1 work folder")
def test_scatter_and_gather(slurm: Slurm) -> None:
    """A Python function and pickled inputs run as an array in the site's Python, and return complete and in order."""
    inputs = [(number, bytes(range(number, 256))) for number in range(101)]

    results = slurm.scatter(fingerprint, inputs, tasks=4)

    wrong = [item[0] for item, result in zip(inputs, results, strict=True) if result != fingerprint(item)]
    assert not wrong, f"{len(wrong)} of {len(inputs)} results are wrong or out of order, first that of input {wrong[0]}"
