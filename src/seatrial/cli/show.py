"""`seatrial show`: a file that comes with seatrial, for those who have only the installed package."""

import argparse
import sys
from pathlib import PurePosixPath

from seatrial import shipped
from seatrial.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="such as deploy/rbac.yaml; without it, the files are listed")
    parser.epilog = "For example: seatrial show deploy/rbac.yaml | kubectl apply -f -"


def main(args: argparse.Namespace) -> int:
    names = shipped.names()
    if args.file is None:
        print(*names, sep="\n")
        return 0
    name = next((name for name in names if args.file in (name, PurePosixPath(name).name)), None)
    if name is None:
        raise BadInput(f"no file {args.file} comes with seatrial", hint=f"These do: {', '.join(names)}.")
    sys.stdout.write(shipped.text(name))
    return 0
