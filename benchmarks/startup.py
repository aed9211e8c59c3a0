"""`seatrial --help` and collection, against an empty pytest run in the same environment."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import PYTHON, Row, output, race


def measure(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")
        times = race(
            {
                "empty": lambda: output([PYTHON, "-m", "pytest", "-q", "-p", "no:seatrial"], cwd=Path(folder)),
                "help": lambda: output([Path(PYTHON).with_name("seatrial"), "--help"]),
                "collection": lambda: output([PYTHON, "-m", "pytest", "-q", "--collect-only"]),
            },
            rounds * 3,
        )
    empty = times["empty"]
    for work, name, factor in (("`seatrial --help`", "help", 1), ("Collection", "collection", 2)):
        measured = f"{times[name]:.2f} s; an empty pytest run {empty:.2f} s"
        yield Row(
            work, measured, "no slower" if factor == 1 else "at most twice as slow", times[name] <= factor * empty
        )
