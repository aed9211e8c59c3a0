"""Runs rounds of groups on nodes that are held whole, and reads what the ranks say."""

import json
import math
import random
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from seatrial import evidence, scenarios, scripts
from seatrial.errors import CannotRun, DidNotFinish, Trouble, Unreachable
from seatrial.fleet.fabric.culprits import Group, Rounds
from seatrial.fleet.fabric.engine import ERROR, HANG, REACH, Engine, Trial
from seatrial.fleet.holding import whole
from seatrial.launcher import Launcher, Node
from seatrial.profile.fabric import FabricSection
from seatrial.run import Run
from seatrial.text import duration, first
from seatrial.workload import RankResult, Workload, last_words

MOST_LAUNCHES = 3  # of one batch: the ranks meet at one node, and its own link may be the dead one
_NO_PYTHON = "The nodes need Python 3.6 or later: set fabric.python or, on Kubernetes, fabric.image."


class Said:
    """What one rank reported."""

    def __init__(self, result: RankResult) -> None:
        self.result, self.node = result, result.node
        self._events = [json.loads(line) for line in re.findall(r"^@fabric (\{.*\})$", result.stdout, re.MULTILINE)]

    def every(self, event: str) -> list[dict[str, Any]]:
        return [each for each in self._events if each["event"] == event]

    def get(self, event: str, fact: str) -> Any:
        return next((each[fact] for each in self.every(event)), None)

    def trouble(self) -> Trouble | None:
        words = last_words(self.result.stderr) or f"exit code {self.result.exit_code}"
        if not self.every("began"):
            return CannotRun(f"our program does not start: {words}", hint=_NO_PYTHON)
        if problem := self.get("unfit", "problem"):
            return CannotRun(first(problem, 400), hint="Check fabric.interface and fabric.ports.")
        return None if self.every("ended") else DidNotFinish(f"our program hung or was killed: {words}")


class Ranks:
    """Launches for one engine.

    Attributes:
        troubles: the nodes that could not do their part, and why. They are in no later launch.
        late: the nodes that missed a meeting because they started too long before or after the others.
    """

    def __init__(self, run: Run, launcher: Launcher, engine: Engine) -> None:
        self._run, self._launcher, self._engine = run, launcher, engine
        self._settings = run.profile.fabric or FabricSection()
        self.troubles: dict[str, Trouble] = {}
        self.late: set[str] = set()

    def run(self, nodes: Sequence[Node], rounds: Rounds, *, retry: bool = False) -> list[Trial]:
        """The ranks meet at the first node. If none can, or a node cannot start, the others are launched again.

        Raises:
            Trouble: a launch failed, and not because of any one node.
        """
        trials: list[Trial] = []
        for attempt in range(1, MOST_LAUNCHES + 1):
            nodes = [node for node in nodes if node.name not in self.troubles]
            names = [node.name for node in nodes]
            if not (rounds := _among(rounds, names)):
                break
            try:
                results = self._launcher.run(whole(self._workload(names, rounds), nodes))
            except Trouble as trouble:
                if isinstance(trouble, Unreachable) or trouble.node not in names or attempt == MOST_LAUNCHES:
                    raise
                self.troubles[trouble.node] = trouble
                continue
            self._engine.launched([replace(result, node=name) for name, result in zip(names, results, strict=True)])
            ranks = [Said(result) for result in results]
            self.troubles |= {name: t for name, rank in zip(names, ranks, strict=True) if (t := rank.trouble())}
            trials += [*self._absent(names, ranks, retry), *self._trials(names, ranks, rounds, retry)]
            if ranks[0].get("met", "ranks") or not _among(rounds, names[1:]):
                break
            evidence.retry(f"no node met {names[0]}, so the others connect to another node")
            nodes = nodes[1:]
        return [trial for trial in trials if trial.answers or self.troubles.keys().isdisjoint(trial.nodes)]

    def _workload(self, names: list[str], rounds: Rounds) -> Workload:
        settings, engine, profile = self._settings, self._engine, self._run.profile
        patience = settings.patience(profile.timeouts.call)
        lifetime = 2 * settings.join_time + len(rounds) * engine.seconds + (2 * len(rounds) + 2) * patience
        order = {
            "token": secrets.token_hex(16),
            "rounds": [[[names.index(name) for name in group] for group in groups] for groups in rounds],
            "ports": [settings.port_range.start, settings.port_range.stop],
            "meet_at": random.sample(settings.port_range, min(4, len(settings.port_range))),
            "interface": settings.interface or "",
            "join_time": settings.join_time,
            "patience": patience,
            "group_time": engine.seconds,
            "lifetime": math.ceil(lifetime),
            "settings": engine.settings,
        }
        given = {
            "python": settings.python or profile.gpus.python or "",
            "program": scenarios.read("fabric/peers.py") + scenarios.read("fabric/rank.py"),
            "engine": scenarios.read(f"fabric/{engine.scenario}.py"),
            "order": json.dumps(order, separators=(",", ":")),
        }
        workload = Workload(
            scripts.variables(**given) + scripts.source("python.sh") + scenarios.read("fabric/rank.sh"),
            env=settings.env,
            within=lifetime + profile.timeouts.react,
            purpose=engine.scenario,
            image=settings.image or profile.gpus.image,
            list_gpus=False,
            between_nodes=True,
        )
        return engine.prepare(workload)

    def _absent(self, names: list[str], ranks: list[Said], retry: bool) -> Iterator[Trial]:
        """A rank that did not come to the first, or fell silent, is a failed pair with it."""
        host, met = ranks[0], ranks[0].get("met", "ranks")
        for number in range(1, len(ranks)) if met is not None else ():
            rank, pair = ranks[number], (names[0], names[number])
            if any(each["rank"] == number for each in host.every("dropped")):
                yield Trial(pair, failure=HANG, retry=retry)
            elif number not in met and rank.every("began"):
                if abs(rank.get("began", "at") - host.get("began", "at")) > 0.8 * self._settings.join_time:
                    self.late.update(pair)
                    evidence.retry(f"{' and '.join(pair)} started over {duration(self._settings.join_time)} apart")
                else:
                    yield Trial(
                        pair, failure=REACH, problem=first(rank.get("alone", "problem") or "", 400), retry=retry
                    )

    def _trials(self, names: list[str], ranks: list[Said], rounds: Rounds, retry: bool) -> Iterator[Trial]:
        by_name = dict(zip(names, ranks, strict=True))
        said = {(name, each["round"]): each for name in names for each in by_name[name].every("answer")}
        for number, group in ((number, group) for number, groups in enumerate(rounds) for group in groups):
            answers = [said.get((name, number), {}) for name in group]
            if all("value" in answer for answer in answers):
                one_host = len({by_name[name].get("listening", "address") for name in group}) < len(group)
                yield Trial(group, [answer["value"] for answer in answers], retry=retry, one_host=one_host)
            elif all(answers):  # one member's error or hang shows as a lost connection on the others
                worst = next(a for kind in (ERROR, HANG, REACH) for a in reversed(answers) if a.get("kind") == kind)
                yield Trial(group, failure=worst["kind"], problem=first(worst.get("problem", ""), 400), retry=retry)


def _among(rounds: Rounds, names: Sequence[str]) -> Rounds:
    """Without the other nodes. Only a group of more than two goes on without some of its members."""

    def rest(group: Group) -> Group:
        left = tuple(name for name in group if name in names)
        return left if left == group or len(left) > 2 else ()

    return [groups for each in rounds if (groups := [left for group in each if (left := rest(group))])]
