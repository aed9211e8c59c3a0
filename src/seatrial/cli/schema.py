"""`seatrial schema`: the JSON Schema for profiles."""

import argparse
import json

from seatrial.profile.reference import json_schema


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Save it, and start a profile with `# yaml-language-server: $schema=FILE` for completion in editors."
    )


def main(args: argparse.Namespace) -> int:
    print(json.dumps(json_schema(), indent=1))
    return 0
