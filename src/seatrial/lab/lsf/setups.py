"""Healthy LSF sites with their own queues, submission rules and login hosts."""

from collections.abc import Callable, Mapping
from typing import Any

from seatrial.lab.lsf.site import HOSTS, Queue, Site
from seatrial.lab.setups import START_DELAY, Setup, slow_start
from seatrial.records import RunRecord

_ONE_CHECK = ("lsf", "-k", "default_queue or reach_each")
_FIRST, _OTHERS = HOSTS[0], " ".join(HOSTS[1:])
_NORMAL = {"normal": Queue(hosts=_FIRST)}
_NOTICE = "echo; echo '*** 2 GPU hosts are closed on Jan 3 from 8 - 12 ***'"


def _setup(
    name: str, summary: str, site: Site | None = None, *, login: str = "", declared: bool = False, **rest: Any
) -> Setup:
    """With a `site`, the profile is a newcomer's unless `declared`. `login` runs before each command."""

    def profile(lab: dict[str, Any]) -> dict[str, Any]:
        section = lab["lsf"] | ({"setup": login} if login else {})
        if site and not declared:
            section = {key: value for key, value in section.items() if key not in ("queues", "hosts", "gpu_hosts")}
            lab = lab | {"gpus": lab["gpus"] | {"inventory": []}}
        return lab | {"lsf": section}

    return Setup(
        f"lsf-{name}",
        summary,
        apply=lambda part: (site or Site()).write(part.folder),
        mend=lambda part: Site().write(part.folder),
        profile=profile,
        **rest,
    )


def _standings(*expected: str, woken: str = "") -> Callable[[RunRecord, Mapping[str, Any]], str]:
    """Each host's cause, or `passed`, in order."""

    def demand(run: RunRecord, facts: Mapping[str, Any]) -> str:
        found = tuple(node.cause or node.standing for node in run.nodes)
        right = found == expected and facts["woken"] == woken.split()
        return "" if right else f"the hosts stand as {found}, and these were woken: {facts['woken']}"

    return demand


_ALL_PASS = _standings(*["passed"] * len(HOSTS))

SETUPS = [
    _setup(
        "queue-per-gpu-model",
        "each host is in a queue of its own",
        Site({**_NORMAL, "a100": Queue(hosts=HOSTS[1]), "h100": Queue(hosts=HOSTS[2])}),
        demand=_ALL_PASS,
    ),
    _setup(
        "queue-limits",
        "the default queue has a run limit of 5 minutes, and the other takes no job of under 4 slots",
        Site({"normal": Queue(hosts=_FIRST, minutes=5), "parallel": Queue(hosts=_OTHERS, least_tasks=4)}),
        checks=_ONE_CHECK,
        demand=_ALL_PASS,
        quick=True,
    ),
    _setup(
        "queues-not-for-us",
        "the default queue is for another group, one is interactive only, and one runs only at night",
        Site(
            {
                "normal": Queue(admits=False),
                "shell": Queue(10, policies="ONLY_INTERACTIVE"),
                "night": Queue(20, in_window=False),
                "batch": Queue(40),
            }
        ),
        demand=_ALL_PASS,
    ),
    _setup(
        "owners-queue-preempts",
        "two hosts are only in a queue that preempts",
        Site({**_NORMAL, "owners": Queue(90, _OTHERS, "PREEMPTIVE")}),
        checks=_ONE_CHECK,
        demand=_standings("passed", "reserved", "reserved"),
    ),
    _setup(
        "only-queue-preempts",
        "the default queue preempts, and there is no other",
        Site({"normal": Queue(policies="PREEMPTIVE")}),
        key="lsf.queue",
        remedy=("lsf.queue=normal",),
    ),
    _setup(
        "esub-wants-project",
        "an esub refuses jobs without a project",
        Site(esub={r"^(?!.* -P )": "Your account has several projects. Choose one with -P."}),
        key="lsf.project",
        remedy=("lsf.project=astro",),
        foreseen=False,
    ),
    _setup(
        "esub-wants-group-and-memory",
        "an esub demands a user group and a memory limit",
        Site(esub={r"^(?!.* -G .* -M )": "Please wait! Every job needs a group (-G) and a memory limit (-M)."}),
        key="lsf.user_group",
        remedy=("lsf.user_group=astro", "lsf.submit_args=-M 100"),
        foreseen=False,
        checks=_ONE_CHECK,
    ),
    _setup(
        "esub-keeps-gpu-jobs-apart",
        "an esub lets only GPU jobs into the GPU queue, and none into the default queue, which shares a host with it",
        Site(
            {**_NORMAL, "gpu": Queue()},
            esub={r"^(?!.* -gpu ).* -q gpu ": "Ask for a GPU.", r"^(?!.* -q gpu ).* -gpu ": "Use the GPU queue."},
        ),
        demand=_ALL_PASS,
    ),
    _setup(
        "esub-chooses-the-queue",
        "an esub moves every job into a queue of its choice",
        Site(routes_to="short"),
        checks=("lsf", "-k", "queue"),
    ),
    _setup(
        "gpus-by-default",
        "the GPU queue gives every job at least two GPUs",
        Site({"normal": Queue(gpus=2)}),
        demand=_ALL_PASS,
    ),
    _setup(
        "few-pending-jobs",
        "a user may have two pending jobs, and a new job waits two seconds for the scheduler",
        Site(most_pending=2, interval=2),
        demand=_ALL_PASS,
    ),
    _setup(
        "slow-scheduler",
        "new jobs wait for longer than `timeouts.react` and `node_patience`",
        Site(interval=8),
        settings=("timeouts.react=4s", "lsf.node_patience=2s"),
        checks=("-n3", "lsf", "-k", "reach_each or has_a_reason or its_gpu"),
        demand=_ALL_PASS,
    ),
    slow_start(
        "lsf", "job", lambda lsf: Site(interval=START_DELAY).write(lsf.folder), lambda lsf: Site().write(lsf.folder)
    ),
    _setup(
        "sleeping-hosts",
        "power saving has suspended one host, and another is the resource connector's",
        Site(asleep=HOSTS[2:], cloud=HOSTS[1:2]),
        checks=("-n3", "lsf", "-k", "nodes or gpu"),
        demand=_standings("passed", "passed", "asleep"),
    ),
    _setup(
        "sleeping-hosts-woken",
        "a suspended host is woken, since the profile sets `wake_nodes`",
        Site(asleep=HOSTS[2:]),
        settings=("wake_nodes=true",),
        checks=_ONE_CHECK,
        demand=_standings("passed", "passed", "passed", woken=HOSTS[2]),
    ),
    _setup(
        "many-hosts-slow-bsub",
        "there are 60 hosts, and `bsub` takes 1.5 s",
        Site(hosts=(*HOSTS, *(f"cpu-{number}" for number in range(57)))),
        login='bsub() { sleep 1.5; command bsub "$@"; }',
        checks=("lsf", "-k", "reach_each"),
        demand=_standings(*["passed"] * 60),
    ),
    _setup(
        "full-host-names",
        "LSF lists hosts with their domain, and the profile without",
        Site(hosts=tuple(f"{host}.example.org" for host in HOSTS)),
        declared=True,
        demand=_ALL_PASS,
    ),
    _setup(
        "odd-login-host",
        "the user has no home, CDPATH and noclobber are set, and notices surround each command's output",
        login='export HOME=/nonexistent CDPATH=.:/tmp; set -C; echo Welcome; cd() { builtin cd "$@" && ls; }; '
        + "; ".join(
            f'{name}() {{ {_NOTICE}; command {name} "$@"; set -- $?; {_NOTICE}; return $1; }}'
            for name in ("bhosts", "bqueues", "bjobs", "bsub", "lsload")
        ),
    ),
    _setup(  # BEFH/snakemake-executor-plugin-lsf#10
        "esub-wants-scratch",
        "an esub demands that each job reserves memory and scratch space",
        Site(
            esub={
                r"^(?!.* -R rusage\[mem=\d+,scr=\d+\])": "ERROR - Specification of required resource scr (scratch) is "
                "missing or bsub syntax is incorrect.\n\n        Minimum resource requirements are mem and scr "
                '(specified in MB)\n        EXAMPLE: -R "rusage[mem=1024,scr=100]"'
            }
        ),
        key="lsf.submit_args",
        remedy=('lsf.submit_args=-R "rusage[mem=1024,scr=100]"',),
        foreseen=False,
        checks=("lsf", "-k", "default_queue or reach_each or its_gpu"),
        demand=_ALL_PASS,
    ),
    _setup(  # brentp/bsub#18
        "one-slot-for-each-user",
        "a user may have one running job in a queue",
        Site(most_slots=1),
        settings=("lsf.node_patience=5s", "timeouts.pending=15s", "timeouts.react=10s"),
        checks=("-n2", "lsf", "-k", "reach_each or held_until or every_gpu_is_there or different_gpus"),
        demand=_ALL_PASS,
    ),
    _setup(  # dmwm/WMCore#4467
        "overloaded-daemon",
        "each batch command says that it waits for LSF, and then succeeds",
        Site(),
        login="; ".join(
            f"{name}() {{ echo 'LSF is processing your request. Please wait ...'; "
            f"echo 'Cannot connect to LSF. Please wait ...' >&2; command {name} \"$@\"; }}"
            for name in ("bhosts", "bqueues", "bparams", "bjobs", "bsub", "bkill", "bstop", "bresume", "btop", "bpeek")
        ),
        checks=("-n2", "lsf", "-k", "reach_each or held_until or btop or bpeek or has_a_reason or its_gpu"),
        demand=_ALL_PASS,
    ),
]
