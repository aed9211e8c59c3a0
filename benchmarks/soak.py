"""Healthy runs in a row on one lab, some under CPU load: `make soak`. Every one must be accepted."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks.measuring import PYTHON, lab
from seatrial import verdict
from seatrial.lab.proving import run_suite
from seatrial.processes import die_with_parent


@contextmanager
def busy_loops(count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(count):
            loop = stack.enter_context(subprocess.Popen([PYTHON, "-c", "while True: pass"], preexec_fn=die_with_parent))
            stack.callback(loop.kill)
        yield


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--load-every", type=int, default=5, help="every Nth run has a busy loop on each core")
    args, extra = parser.parse_known_args()
    accepted = 0
    with lab():
        for number in range(1, args.runs + 1):
            loaded = number % args.load_every == 0
            with busy_loops((os.cpu_count() or 1) * loaded):
                run = run_suite(["-n", "4", *extra])
            accepted += run.verdict == "accepted"
            retries = sum(len(check.retries) for check in run.checks)
            print(
                f"{number:3} {verdict.headline(run)}, {run.seconds:.0f} s, {retries} retries{', under load' * loaded}"
            )
            for check in run.checks:
                if check.outcome in ("failed", "blocked"):
                    print(f"    {check.outcome} {check.id}: {check.reason}")
            sys.stdout.flush()
    print(f"{accepted} of {args.runs} runs were accepted.")
    return 0 if accepted == args.runs else 1


if __name__ == "__main__":
    sys.exit(main())
