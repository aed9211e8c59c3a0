"""`seatrial nightly run`, with a checkout's report folder."""

import sys
from collections.abc import Sequence

from seatrial.nightly import running
from seatrial.nightly.running import *  # noqa: F403 - what this script has always offered to those who import it
from seatrial.nightly.running import Seatrial

_REPORTS = "reports/out"


def main(words: Sequence[str]) -> int:  # type: ignore[no-redef]
    return running.main(words, _REPORTS, Seatrial)


if __name__ == "__main__":
    sys.exit(running.main(sys.argv[1:], _REPORTS))
