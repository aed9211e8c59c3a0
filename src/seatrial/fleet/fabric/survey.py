"""Takes an engine over a system's nodes: batch by batch, with each suspect tried again alone."""

import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from seatrial import evidence
from seatrial.burn_in import kind_of
from seatrial.errors import Blocked, Busy, NotApplicable, Trouble, Unreachable
from seatrial.fleet.fabric.conclusion import Conclusion
from seatrial.fleet.fabric.culprits import Diagnosis, Observation, Search, names_of, pair_rounds
from seatrial.fleet.fabric.engine import ERROR, HANG, REACH, Engine, Judge, Trial
from seatrial.fleet.fabric.ranks import Ranks
from seatrial.fleet.holding import Holding
from seatrial.launcher import Launcher, Node
from seatrial.nodenames import same_host
from seatrial.profile.fabric import FabricSection
from seatrial.run import Run
from seatrial.text import duration

_PAIR_IT = "Set fabric.partner to a good node of the same kind, or name more nodes."


class Like:
    """Nodes of one kind, and all that was measured among them."""

    def __init__(self, engine: Engine, gone: Mapping[str, Trouble]) -> None:
        self._engine = engine
        self.search = Search([REACH, HANG, ERROR, *engine.remedies], blameless=engine.obstacles, gone=gone)
        self.trials: list[Trial] = []

    @property
    def answered(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.answers]

    def ends(self) -> list[str]:
        """Batches of two make a chain, in which a slow node in the middle could be in every pair."""
        pairs = {frozenset(trial.nodes) for trial in self.answered if len(trial.nodes) == 2}
        partners = Counter(node for pair in pairs for node in pair)
        return [node for node, count in partners.items() if count == 1 < len(pairs) and node not in self.search.gone]

    def diagnose(self) -> Diagnosis:
        judge = self._engine.judge(self.answered)
        return self.search.diagnose([Observation(t.nodes, self._seen(t, judge), t.retry) for t in self.trials])

    def final(self) -> Diagnosis:
        """What a node is blamed for is worded without the name of the node it was tried with, but for the partner."""
        found, judge = self.diagnose(), self._engine.judge(self.answered)
        for node, finding in found.blamed.items():
            words = {node: "this node", self.search.trusted: self.search.trusted}
            names = tuple(words.get(name, "a good node") for name in finding.nodes)
            seen = self._seen(replace(self.trials[finding.place], nodes=names), judge)
            found.blamed[node] = finding._replace(text=seen[finding.kind])
        return found

    def _seen(self, trial: Trial, judge: Judge) -> dict[str, str]:
        who = names_of(trial.nodes)
        if trial.failure == REACH:
            return {REACH: f"there is no connection between {who}: {trial.problem or 'none came in'}"}
        if trial.failure == HANG:
            return {HANG: f"the work on {who} hung, and was ended after {duration(self._engine.seconds)}"}
        if trial.failure:
            return {REACH: "", ERROR: f"the work on {who} failed: {trial.problem}"}
        return {REACH: "", HANG: "", ERROR: "", **judge(trial)}


class Survey:
    """One check: `Survey(run, launcher, engine).over(nodes).require_no_faults()`."""

    def __init__(self, run: Run, launcher: Launcher, engine: Engine) -> None:
        self._run, self._launcher, self._engine = run, launcher, engine
        self._settings = run.profile.fabric or FabricSection()
        self._ranks = Ranks(run, launcher, engine)
        self._chance = random.Random(run.id)
        self._stop_at = time.monotonic() + 0.75 * run.timeouts.check
        self._nodes: dict[str, Node] = {}
        self._likes: dict[object, Like] = {}
        self._conclusion = Conclusion(run.profile, launcher.gpu_pool, engine)

    def over(self, nodes: Sequence[Node]) -> Conclusion:
        """Measure those of `nodes` that are in scope and idle.

        Raises:
            NotApplicable: there are no two nodes to pair.
        """
        nodes, conclusion = self._launcher.in_scope(nodes), self._conclusion
        self._nodes = {node.name: node for node in nodes}
        counts = Counter(kind_of(node) for node in nodes if not node.unusable)
        lone = [node for node in nodes if not node.unusable and counts[kind_of(node)] == 1]
        holding = Holding(self._run, self._launcher, seconds=self._engine.batch_time, together=True)
        for batch in holding.batches([node for node in nodes if node not in lone]):
            if not self._measure(batch, self._like(kind_of(batch[0]))):
                break
        for like in self._likes.values():
            if len(ends := like.ends()) == 2:
                self._measure([self._nodes[name] for name in ends], like)
        for node in lone:
            self._measure_lone(node)
        if not self._nodes:
            raise NotApplicable(
                f"there are no two similar nodes to pair. {_PAIR_IT}" if lone else "no node is in scope"
            )
        for like in self._likes.values():
            found = like.final()
            conclusion.add(like.search.nodes, like.answered, found)
            conclusion.fall_short(self._engine.report(like.answered, found.unobserved))
        try:
            holding.require_budget()
        except Blocked as blocked:
            conclusion.fall_short(blocked)
        conclusion.add_the_rest(list(self._nodes), holding.left_out, self._ranks.troubles, self._ranks.late)
        return conclusion

    def _like(self, key: object) -> Like:
        return self._likes.setdefault(key, Like(self._engine, self._ranks.troubles))

    def _measure_lone(self, node: Node) -> None:
        like, partner = self._like(node.name), self._settings.partner
        known = [*self._launcher.nodes(), *self._launcher.nodes_outside_scope()] if partner else []
        found = [each for each in known if same_host(each.name, partner or "") and each.name != node.name][:1]
        if found:
            like.search.trusted = found[0].name
            evidence.caveat(f"{node.name} was paired only with {found[0].name} (fabric.partner), which is not judged")
        elif partner and not same_host(partner, node.name):
            reason = f"{self._launcher.name} lists no node {partner} to pair {node.name} with"
            self._conclusion.fall_short(Blocked(reason, hint="Correct fabric.partner."))
            return
        else:
            evidence.caveat(
                f"{node.name} has no similar node to be paired with, so its links are not proven. {_PAIR_IT}"
            )
            if not self._engine.rounds((node.name,), []):
                del self._nodes[node.name], self._likes[node.name]
                return
        self._measure([*found, node], like)
        for each in found:
            trouble = self._ranks.troubles.get(each.name)
            if why := trouble.reason if trouble else like.diagnose().unfit:
                reason = f"{each.name} cannot serve as the partner: {why}"
                self._conclusion.fall_short(Blocked(reason, hint="Set fabric.partner to an idle node that works."))

    def _measure(self, batch: list[Node], like: Like) -> bool:
        """The rounds of one batch, and then its retries. Returns whether to go on to another."""
        search, nodes = like.search, {node.name: node for node in batch} | self._nodes
        names = tuple(node.name for node in batch)
        search.nodes += [name for name in names if name != search.trusted and name not in search.nodes]
        rounds = self._engine.rounds(names, pair_rounds(names, self._settings.rounds, self._chance))
        try:
            self._require_time()
            like.trials += self._ranks.run(batch, rounds)
            while retries := like.diagnose().retries:
                self._require_time()
                search.retried.append(group := retries[0])
                like.trials += self._ranks.run([nodes[name] for name in group], [[group]], retry=True)
        except Busy as busy:
            self._conclusion.missed(names, busy)
            return True
        except (Unreachable, NotApplicable):
            raise
        except Trouble as trouble:
            self._conclusion.missed(names, trouble)
            self._conclusion.fall_short(trouble)
            return bool(like.answered) and time.monotonic() < self._stop_at
        return bool(like.answered) or len(search.nodes) < 2 * len(batch) - 1  # after two batches, it is not the nodes

    def _require_time(self) -> None:
        if time.monotonic() > self._stop_at:
            raise Blocked("the check's time ran out", hint="Raise timeouts.check, or fabric.at_once and gpu_budget.")
