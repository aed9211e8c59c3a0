"""What commands that look at a site without checking it have in common."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from seatrial import naming
from seatrial.profile import Profile
from seatrial.reports.terminal import console
from seatrial.run import Run, RunFolder
from seatrial.sites import Site
from seatrial.systems import Systems


@contextmanager
def connected(profile: Profile) -> Iterator[Systems]:
    """The profile's systems, under a run of their own that leaves no folder."""
    folder = RunFolder(naming.new_run_id())
    folder.enter()
    systems = Systems(Run(folder, profile))
    try:
        yield systems
    finally:
        systems.close()
        folder.leave(remove=True)


@contextmanager
def visited(site: Site, wanted: Collection[str] = ()) -> Iterator[Systems]:
    """`connected`, with the lab's `wanted` parts started for the while if that is the site."""
    with site.open(wanted, console(sys.stderr), lambda _: None) as profile, connected(profile) as systems:
        yield systems
