"""How a script gets into a job, and how what it says comes back."""

import base64
import json
import shlex
import zlib
from collections.abc import Iterator
from typing import Any

from seatrial import scenarios
from seatrial.text import first

_SAYS = "seatrial-says "


def pack(text: str) -> str:
    """`text` as one short word that needs no quoting."""
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


def python_command(python: str, scenario: str, *arguments: object) -> str:
    """One shell line that carries the whole script, so that nothing has to be uploaded or installed."""
    source = f'import base64,zlib;exec(zlib.decompress(base64.b64decode("{pack(scenarios.read(scenario))}")))'
    return f"{python} {shlex.join(['-c', source, *map(str, arguments)])}"


def each_answer(output: str) -> Iterator[dict[str, Any]]:
    """The lines that a script marked as its own, in order; each has a `probe`, and a `value` or an `error`."""
    for line in output.splitlines():
        if line.startswith(_SAYS):
            try:
                answer, _ = json.JSONDecoder().raw_decode(line, len(_SAYS))
            except ValueError:
                continue  # still being written
            if isinstance(answer, dict) and isinstance(answer.get("probe"), str):
                yield answer


def answers_in(output: str) -> dict[str, dict[str, Any]]:
    """By probe, its last answer."""
    return {answer["probe"]: answer for answer in each_answer(output)}


def without_output(log: str) -> str:
    """A log without what a workload's ranks printed. That is in base64, in which a secret could not be masked."""
    return "\n".join(line for line in log.splitlines() if line and not line.startswith(_SAYS + '{"probe": "output"'))


def without_command(log: str) -> str:
    """A job's log without Ray's copy of the command, which for our scripts is a page of base64."""
    return "\n".join(line for line in log.splitlines() if not line.startswith("Running entrypoint for job"))


def last_words(output: str) -> str:
    """The line of `output` that most likely says what went wrong."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith(_SAYS)]
    return first(lines[-1], 300) if lines else "it printed nothing"
