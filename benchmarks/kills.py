"""`kill -9` at random moments, each followed by `seatrial clean` and an audit of every system: `make kills`."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.audit import remains_of
from benchmarks.measuring import PYTHON, lab, output
from seatrial import waiting
from seatrial.systems import TITLES

SETTLING = 5.0  # for what a system removes by itself once its owner is gone: a PodGroup, a reservation pod


def kill_and_clean(
    folder: Path, selection: list[str], after: float, *, elsewhere: bool
) -> tuple[int, list[str]] | None:
    """How many things the killed run left, and those still there after `clean`; None if it ended before the kill."""
    command = [PYTHON, "-m", "seatrial", "run", "--site", "site.yaml", *selection]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert process.stdout
        run = process.stdout.readline().split()[2]
        try:
            process.wait(after)
            return None
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    left = remains_of(run)
    clean = [PYTHON, "-m", "seatrial", "clean", "--site", "site.yaml"]
    if elsewhere:
        output([*clean, "--run", run], cwd=folder, env=os.environ | {"XDG_STATE_HOME": str(folder / "elsewhere")})
    else:
        output(clean, cwd=folder)
    end = time.monotonic() + SETTLING
    return len(left), waiting.wait(
        "the audit", lambda: remains_of(run), lambda r: not r or time.monotonic() > end, within=60
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--latest", type=float, default=15, help="the latest moment, in seconds (default: 15)")
    args = parser.parse_args()
    dice, kills, clean = random.Random(args.seed), 0, 0
    with lab() as profile, tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
        Path(scratch, "site.yaml").write_text(yaml.safe_dump(profile))
        while kills < args.kills:
            selection = ["-n", dice.choice("044"), *dice.sample(list(TITLES), dice.choice((1, 2, 3, len(TITLES))))]
            after, elsewhere = dice.uniform(1, args.latest), kills % 2 == 1
            if result := kill_and_clean(Path(scratch), selection, after, elsewhere=elsewhere):
                kills, clean = kills + 1, clean + (not result[1])
                how = "clean with no local state" if elsewhere else "clean"
                print(f"{kills:3} {' '.join(selection)}, killed at {after:.1f} s: ", end="")
                print(f"{result[0]} left, {len(result[1])} after {how}")
                print("".join(f"    {thing}\n" for thing in result[1]), end="", flush=True)
    print(f"{clean} of {kills} kills left nothing after clean.")
    return 0 if clean == kills else 1


if __name__ == "__main__":
    sys.exit(main())
