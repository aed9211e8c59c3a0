"""`python -m benchmarks [NAME...]` prints the results as a Markdown table."""

import argparse
import importlib
import multiprocessing
import os
import platform

import psutil

NAMES = (
    *("startup", "sweep", "slurm_jobs", "ray_nodes", "noticing", "dead_systems"),
    *("suite", "slow_starts", "inventory", "fabric_rate", "scale", "scale_pace", "history"),
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default: all")
parser.add_argument("--rounds", type=int, default=3, help="each time is the median of this many (default: 3)")
args = parser.parse_args()
if unknown := set(args.names) - set(NAMES):
    parser.error(f"there is no benchmark {', '.join(unknown)}")

memory = psutil.virtual_memory().total / 2**30
print(f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, Python {platform.python_version()}\n")
print("| Work | Measured | Target | Met |\n|---|---|---|---|", flush=True)


def show(name: str) -> None:
    for row in importlib.import_module(f"benchmarks.{name}").measure(args.rounds):
        print(row, flush=True)


for name in args.names or NAMES:
    # A child's peak memory counts its parent's, so no benchmark may leave this process large for the next.
    process = multiprocessing.get_context("fork").Process(target=show, args=[name])
    process.start()
    process.join()
    if process.exitcode:
        parser.exit(1, f"The benchmark {name} did not finish.\n")
