"""Puts quiet faults into the lab's Ray. Each Python process of the cluster runs this as it starts.

Workers and drivers last no longer than their job, so a fault shows with the next job and needs no restart.
With no fault in, Ray is neither imported nor changed.
"""

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Function = Callable[..., Any]

LAST_NODE = os.environ.get("SEATRIAL_LAB_NODE") == "worker-2"


def broken(fault: str) -> bool:
    return os.access(f"{os.environ.get('SEATRIAL_LAB_FAULTS')}/ray-{fault}", os.F_OK)


def around_tasks(wrap: "Function") -> None:
    """Have `wrap(function, descriptor)` stand in for each task and actor method that this worker runs."""
    from ray._private.function_manager import FunctionActorManager

    original = FunctionActorManager.get_execution_info

    def get_execution_info(manager: "Any", job: "Any", descriptor: "Any") -> "Any":
        info = original(manager, job, descriptor)
        if descriptor.module_name.startswith("ray."):
            return info
        replacement = wrap(info.function, descriptor)
        replacement.__dict__.update(vars(info.function))
        return info._replace(function=replacement)

    FunctionActorManager.get_execution_info = get_execution_info


def flipping_a_bit(function: "Function", _: object) -> "Function":
    def flip(value: object) -> object:
        return bytes([value[0] ^ 1]) + value[1:] if isinstance(value, bytes) and len(value) > 100_000 else value

    return lambda *arguments, **named: function(*map(flip, arguments), **named)


def forgetting(function: "Function", descriptor: "Any") -> "Function":
    import copy

    if not descriptor.class_name or descriptor.function_name.startswith("__"):
        return function
    return lambda actor, *arguments, **named: function(copy.copy(actor), *arguments, **named)


def dying_under_load(function: "Function", _: object) -> "Function":
    calls = iter(range(100))
    return lambda *arguments, **named: os._exit(137) if next(calls, None) is None else function(*arguments, **named)


def around_entrypoints(template: str) -> None:
    """Change the shell command with which a job's supervisor starts the job."""
    import shlex
    import subprocess

    original: Function = subprocess.Popen.__init__

    def start(process: object, command: "Any", *more: object, **options: object) -> None:
        if options.get("shell") and options.get("env"):
            command = template.format(shlex.quote(command))
        original(process, command, *more, **options)

    subprocess.Popen.__init__ = start  # type: ignore[assignment, method-assign]


def break_worker() -> None:
    if broken("node-runs-nothing") and LAST_NODE:
        import signal

        signal.alarm(60)
        signal.pause()
    if broken("python-differs") and LAST_NODE:
        import platform

        platform.python_version = lambda: "{}.{}.{}".format(*sys.version_info[:2], sys.version_info[2] + 1)
    if broken("gpus-not-confined"):
        os.environ.update(RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES="1", CUDA_VISIBLE_DEVICES="0,1,2,3")
    if broken("object-corrupted") and LAST_NODE:
        around_tasks(flipping_a_bit)
    if broken("actor-forgets"):
        around_tasks(forgetting)
    if broken("workers-die-under-load"):
        around_tasks(dying_under_load)
    if broken("exit-code-lost"):
        around_entrypoints("sh -c {}; true")
    if broken("stderr-lost"):
        around_entrypoints("sh -c {} 2>/dev/null")
    if broken("slow-start"):
        around_entrypoints(f"sleep {os.environ['SEATRIAL_LAB_START_DELAY']}; sh -c {{}}")
    if broken("stop-ignored"):
        around_entrypoints("SEATRIAL_LAB_RUNAWAY=1 setsid -f sh -c {}; sleep 600")


def break_driver() -> None:
    if lead := int(os.environ.get("SEATRIAL_LAB_CLOCK_LEAD", "0")):
        import time

        time.time = lambda: time.time_ns() / 1e9 + lead
    if broken("placement-packs"):
        import ray.util

        original = ray.util.placement_group
        ray.util.placement_group = lambda bundles, **_: original(bundles, strategy="STRICT_PACK")


gc.set_threshold(100_000)  # most of these processes do little but import Ray, which collecting only slows
if next((argument for argument in sys.orig_argv if argument.endswith(".py")), "").endswith("default_worker.py"):
    break_worker()
elif "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
    break_driver()
