"""A system whose objects are files in $TOY, registered as the queue's client. Load it with `-p toy_system`."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from seatrial import evidence, registry
from seatrial.errors import Failed, Unreachable
from seatrial.ledger import Thing
from seatrial.records import SystemInfo
from seatrial.systems import Finding, System

WORLD = Path(os.environ["TOY"])


class Toy(System):
    name = "queue"

    def create(self, purpose="thing", *, shared=False):
        thing = self.run.ledger.record(Thing("queue", "file", self.run.name(purpose, shared=shared)), shared=shared)
        (WORLD / "objects" / thing.name).touch()
        return thing

    def reach(self):
        evidence.count_call("queue")
        if (WORLD / "down").exists():
            raise Unreachable("the toy is down", hint="Wind it up.")

    def preflight(self):
        with (WORLD / "preflights").open("a") as log:
            log.write("reached\n")
        self.reach()
        return SystemInfo("1.0")

    def remove(self, things):
        self.reach()
        if (WORLD / "sticky").exists():
            raise Failed("the toy holds on to it")
        for thing in things:
            (WORLD / "objects" / thing.name).unlink(missing_ok=True)

    def leftovers(self):
        self.reach()
        return [Thing("queue", "file", path.name) for path in (WORLD / "objects").iterdir()]

    def free_gpus(self):
        return json.loads((WORLD / "gpus").read_text())

    def examine(self):
        yield Finding("warning", "the spring is weak", "Oil it.")

    def survey(self):
        return {}

    def images(self):
        return ["toy:1"]


@pytest.fixture
def toy(systems):
    return systems["queue"]


registry.entries()["queue"] = replace(registry.entries()["queue"], client=Toy)

if __name__ == "__main__":
    from seatrial.cli import main

    sys.exit(main())
