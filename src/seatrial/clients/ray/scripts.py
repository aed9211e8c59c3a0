"""How a script gets into a job, and how what it says comes back."""

import base64
import json
import shlex
import zlib
from typing import Any

from seatrial import scenarios

_SAYS = "seatrial-says "


def python_command(python: str, scenario: str, *arguments: object) -> str:
    """One shell line that carries the whole script, so that nothing has to be uploaded or installed."""
    packed = base64.b64encode(zlib.compress(scenarios.read(scenario).encode(), 9)).decode()
    source = f'import base64,zlib;exec(zlib.decompress(base64.b64decode("{packed}")))'
    return f"{python} {shlex.join(['-c', source, *map(str, arguments)])}"


def answers_in(output: str) -> dict[str, dict[str, Any]]:
    """By probe, the lines that a script marked as its own; each has a `value` or an `error`."""
    answers = {}
    for line in output.splitlines():
        if line.startswith(_SAYS):
            try:
                answer, _ = json.JSONDecoder().raw_decode(line, len(_SAYS))
                answers[answer["probe"]] = answer
            except (ValueError, KeyError, TypeError):
                continue  # still being written
    return answers


def without_command(log: str) -> str:
    """A job's log without Ray's copy of the command, which for our scripts is a page of base64."""
    return "\n".join(line for line in log.splitlines() if not line.startswith("Running entrypoint for job"))


def last_words(output: str) -> str:
    """The line of `output` that most likely says what went wrong."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith(_SAYS)]
    return lines[-1][:300] if lines else "it printed nothing"
