"""What every report says about a run, so that they all say the same."""

import re
from collections import defaultdict
from datetime import UTC, datetime

from seatrial import verdict
from seatrial.nodenames import natural as natural
from seatrial.records import CheckRecord, Measurement, Outcome, RunRecord, SystemInfo
from seatrial.registry import TITLES
from seatrial.reports import fleet, node_wording
from seatrial.text import first, listing, plural

RUN_ENTRY = "seatrial::test_run_is_conclusive"
TROUBLE = ("failed", "blocked", "waived")

_LONGEST_SELECTION = 300  # characters; a longer list of checks would push the verdict off the screen
_ACRONYMS = """API CPU CPUs CRD CRDs CUDA DCGM DNS ECC GPU GPUs GRES HTTP KAI Kubernetes LSF MIG NCCL NVLink QOS RBAC
Ray RDMA Slurm TLS"""
_SPELLINGS = {word.lower(): word for word in _ACRONYMS.split()}


def title(check_id: str) -> str:
    """`kai/test_gpus.py::test_gpu_is_shared` is "GPU is shared"."""
    path, bracket, parameters = check_id.partition("[")
    words = path.rpartition("::")[2].removeprefix("test_").split("_")
    text = " ".join(_SPELLINGS.get(word, word) for word in words).strip() or check_id
    text = re.sub(r"\b([Nn]on) ", r"\1-", re.sub(r"\b(site|job|pod|node)s (?=own|output)", r"\1's ", text))
    return text[:1].upper() + text[1:] + (f" [{parameters}" if bracket else "")


def system_title(name: str) -> str:
    return TITLES.get(name) or {"site": "The site's own checks", "run": "The run", "": "No system"}.get(name, name)


def full_title(check: CheckRecord) -> str:
    return f"{TITLES[check.system]}: {title(check.id)}" if check.system in TITLES else title(check.id)


def label(outcome: str) -> str:
    return outcome.replace("_", " ")


def when(epoch: float) -> str:
    try:
        return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%d %H:%M UTC") if epoch else "an unknown time"
    except (OverflowError, OSError, ValueError):
        return "an unknown time"


def amount(value: float, unit: str = "") -> str:
    return (f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}").rstrip()


def reading(measurement: Measurement) -> str:
    floor = "" if measurement.floor is None else f" (floor {amount(measurement.floor, measurement.unit)})"
    return f"{measurement.name}: {amount(measurement.value, measurement.unit)}{floor}"


def about(info: SystemInfo) -> str:
    """A system's version, and what of it is not real."""
    stand_in = "stand-in" * (info.stand_in and "stand-in" not in info.version)
    return ", ".join(filter(None, [info.version, stand_in, "simulated GPUs" * info.simulated_gpus]))


def counts(checks: list[CheckRecord]) -> str:
    return ", ".join(f"{count} {label(outcome)}" for outcome, count in verdict.tally(checks).items())


def result(run: RunRecord) -> str:
    """The verdict in plain words: "rejected, 5 checks failed, 101 passed; 3 of 10 nodes are faulty, 7 passed"."""
    if len(narrowed := narrowing(run)) > _LONGEST_SELECTION:
        narrowed = f"{first(narrowed, _LONGEST_SELECTION)} ..."
    return f"{run.verdict}, {totals(run)}" + (f" ({narrowed})" if narrowed else "")


def totals(run: RunRecord) -> str:
    """How the checks and the nodes ended."""
    tally = verdict.tally(run.checks)
    order: tuple[Outcome, ...] = ("failed", "blocked", "passed", "waived", "not_applicable")
    ends = [outcome for outcome in order if outcome in tally]
    checks = [f"{plural(tally[end], 'check') if end == ends[0] else tally[end]} {label(end)}" for end in ends]
    parts = [", ".join(checks) or "no check ran", node_wording.counts(run)]
    parts += ["the run was stopped" * bool(run.stopped), "clean-up did not finish" * bool(run.left_behind)]
    return "; ".join(filter(None, parts))


def narrowing(run: RunRecord) -> str:
    """Such as "18 of 90 checks selected: -m gpu"; nothing for the whole suite."""
    selection = run.selection
    share = f"{selection.selected} of {selection.of} checks selected" * (selection.selected != selection.of)
    return ": ".join(filter(None, [share, selection.expression]))


def node_heading(group: node_wording.Group) -> str:
    """Such as "3 nodes are faulty on Slurm: gpu-[1-3]"."""
    where = f" on {system_title(group.first.system)}" if group.first.system else ""
    return f"{group.state}{where}: {group.names}"


def _holding_back(run: RunRecord) -> list[node_wording.Group]:
    return node_wording.groups(run, (node for node in run.nodes if fleet.holds_back(run, node)))


def explanation(run: RunRecord) -> str:
    """Why the verdict is what it is."""
    tally = verdict.tally(run.checks)
    parts = [
        f"{plural(tally['failed'], 'check')} failed." if "failed" in tally else "",
        f"{plural(tally['blocked'], 'check')} could not be tried." if "blocked" in tally else "",
        *(f"{node_heading(group)}." for group in _holding_back(run)[:6]),
        f"The run was stopped: {run.stopped.rstrip('.')}." if run.stopped else "",
        "Clean-up did not finish." if run.left_behind else "",
    ]
    if run.verdict == "accepted":
        waived = f", apart from {tally['waived']} under a waiver" if "waived" in tally else ""
        out = len({node.name for node in run.nodes if fleet.is_out(node)})
        nodes = f" Waivers or max_unavailable allow for {plural(out, 'node')} that did not pass." if out else ""
        return f"Every selected check that applies to this site passed{waived}.{nodes}"
    return " ".join(filter(None, parts)) or "Nothing but preflights passed, so nothing is proven."


def not_real(run: RunRecord) -> str:
    """What the run cannot speak for, or nothing if all that it touched was real."""
    stand_ins = [system_title(name) for name, info in run.systems.items() if info.stand_in]
    simulated = [system_title(name) for name, info in run.systems.items() if info.simulated_gpus]
    parts = [f"Stand-ins, not the real systems: {listing(stand_ins)}."] * bool(stand_ins)
    parts += [f"Simulated GPUs, so no hardware is proven: {listing(simulated)}."] * bool(simulated)
    return " ".join(parts)


def not_tested(run: RunRecord) -> list[str]:
    """What the run left out, apart from what was `not_real`."""
    selection, lines = run.selection, []
    if selection.nodes:
        lines.append(f"Any node but {selection.nodes}, and the checks that cannot be limited to named nodes.")
    if selection.of > selection.selected or selection.expression:
        left_out = plural(selection.of - selection.selected, "check") if selection.of > selection.selected else "Checks"
        lines.append(f"{left_out} not selected" + (f" by {selection.expression}" if selection.expression else "."))
    if blocked := [full_title(check) for check in run.checks if check.outcome == "blocked"]:
        lines.append(f"{plural(len(blocked), 'check')} blocked: {listing(blocked, 2, '; ')}.")
    present = {check.system for check in run.checks if check.outcome != "not_applicable"} | {"site"}
    skipped = [check for check in run.checks if check.outcome == "not_applicable"]
    if own := [full_title(check) for check in skipped if check.system in present]:
        lines.append(f"{plural(len(own), 'check')} not applicable: {listing(own, 3, '; ')}.")
    if absent := dict.fromkeys(system_title(check.system) for check in skipped if check.system not in present):
        lines.append(f"Not in the profile: {listing(absent)}.")
    nodes = fleet.machines(run, fleet.records_of(run)).values()
    if unproven := [node.name for node in nodes if node.standing == "unproven"]:
        lines.append(f"{plural(len(unproven), 'unproven node')}: {fleet.folded(unproven, 4)}.")
    passed = [node for node in nodes if node.standing == "passed"]
    if missed := [node.name for node in passed for gpu in node.gpus if gpu.standing == "unproven"]:
        lines.append(f"{plural(len(missed), 'GPU')} in nodes that passed: {fleet.folded(missed)}.")
    return lines + list(dict.fromkeys(text for check in run.checks for text in check.caveats if "not proven" in text))


def causes(run: RunRecord) -> list[list[CheckRecord]]:
    """The checks that did not pass, those with one cause together, failures first."""
    groups: dict[tuple[str, str, str], list[CheckRecord]] = defaultdict(list)
    for check in run.checks:
        if check.outcome in TROUBLE:
            groups[check.outcome, check.reason, check.waiver].append(check)
    return sorted(groups.values(), key=lambda group: TROUBLE.index(group[0].outcome))


def remarks(run: RunRecord) -> list[str]:
    """What was kept, the run's notices and the checks' caveats, each once."""
    caveats = [caveat for check in run.checks for caveat in check.caveats]
    kept = [f"Kept for inspection: {listing(run.kept, 20)}. {clean_hint(run)}"] * bool(run.kept)
    return list(dict.fromkeys([*kept, *run.notices, *caveats]))


def clean_hint(run: RunRecord) -> str:
    return f"`seatrial clean --site SITE --run {run.run}` removes what is left."


def entries(run: RunRecord) -> list[CheckRecord]:
    """The checks, and the run itself as one where a tool that sees only checks would miss what is wrong with it."""
    failed = {check.id for check in run.checks if check.outcome == "failed"}
    rejected = any(node.rejects and failed.isdisjoint(node.checks) for node in run.nodes)
    if not (rejected or run.stopped or run.left_behind or run.verdict == "inconclusive"):
        return run.checks
    nodes = [f"{group.names}: {reason}" for group in _holding_back(run) for reason in group.reasons()]
    itself = CheckRecord(
        RUN_ENTRY,
        "run",
        outcome="failed" if rejected else "blocked",
        reason="\n".join([explanation(run), *nodes, *(f"Left behind: {problem}" for problem in run.left_behind)]),
        hint=clean_hint(run) if run.left_behind else "",
        proves="The run tried every selected check, finished, and left nothing behind. No node prevents acceptance.",
        start=run.start,
    )
    return [*run.checks, itself]


def message(check: CheckRecord) -> str:
    """The reason, led by the outcome where JUnit's and Allure's statuses cannot tell it."""
    lead = "" if check.outcome in ("passed", "failed") or check.id == RUN_ENTRY else f"{label(check.outcome)}: "
    return lead + check.reason + (f" ({check.waiver})" if check.waiver else "")


def advice(check: CheckRecord) -> str:
    return "\n".join(name + text for name, text in (("Try: ", check.hint), ("Rerun: ", check.rerun)) if text)


def environment(run: RunRecord) -> dict[str, str]:
    facts = {"site": run.site, "verdict": verdict.headline(run), "run": run.run, "started": when(run.start)}
    facts |= {name: about(info) or "not reached" for name, info in run.systems.items()}
    return facts | {"result": result(run), "seatrial": run.seatrial}
