"""Frames commands with markers, so that their output and status are told from all else that a login prints.

The script travels on standard input. So its size is not limited, no login shell (csh, say) parses it, and being one
compound command it runs whole or not at all.
"""

import math
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from seatrial.clients.shell.quoting import remote_path
from seatrial.scripts import exports

_NAMES = r"$(compgen -e 2>/dev/null || env | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p')"
_MODULES = "command -v module >/dev/null 2>&1 || . /etc/profile"
_OURS = "cd pwd echo printf cat ls rm mkdir head tail grep date"
# Undoes what a login's files set for people at a terminal, such as noclobber, or a `cd` that prints.
_PLAIN = f"""set +euCfxv
unset CDPATH IFS
unset -f {_OURS}
unalias {_OURS} 2>/dev/null"""


@dataclass(frozen=True)
class Environment:
    """What precedes each command: source `profile`, run `setup`, drop the variables that match `unset`, `export`."""

    profile: str | None = None
    setup: str | None = None
    unset: Sequence[str] = ()
    export: Mapping[str, str] = field(default_factory=dict)

    def script(self) -> str:
        lines = []
        if self.profile:
            # A profile's own status is that of its last line, which says nothing.
            path = remote_path(self.profile)
            lines += [f"[ -r {path} ] || {{ echo cannot read {path} >&2; exit 1; }}", f". {path}"]
        if self.setup:
            if re.search(r"\b(module|ml)\b", self.setup):
                lines.append(_MODULES)  # only login shells define it
            lines.append(f"eval {shlex.quote(self.setup)} || exit")
        lines.append(_PLAIN)
        if self.unset:
            lines.append(
                f'for _name in {_NAMES}; do case $_name in {"|".join(self.unset)}) unset "$_name";; esac; done'
            )
        lines.append(exports({"LC_ALL": "C", **self.export}, end="\n"))
        return "\n".join(lines)


@dataclass(frozen=True)
class Reply:
    """What came back. `finished` holds status, output and errors of each command that ended."""

    entered: bool
    prepared: bool
    finished: list[tuple[int, str, str]]
    status: int | None
    last_words: str


class Frame:
    """The markers of one round trip."""

    def __init__(self) -> None:
        self._mark = f"seatrial{secrets.token_hex(8)}"

    def script(self, environment: Environment, commands: Sequence[str], limit: float) -> bytes:
        """Text for `sh`. The far end kills the set-up and the commands, with their children, after `limit` seconds."""
        steps = "".join(f"(eval {shlex.quote(command)}); _mark $?\n" for command in commands)
        mark = f"_mark() {{ printf '\\n{self._mark}:%s\\n' $1; printf '\\n{self._mark}:%s\\n' $1 >&2; }}"
        return (
            f"{{ {mark}\n"
            "_shell=sh _limit=\n"
            "command -v bash >/dev/null 2>&1 && _shell=bash\n"
            f"command -v timeout >/dev/null 2>&1 && _limit='timeout -s KILL {math.ceil(limit)}'\n"
            "_mark entered\n"
            f"$_limit $_shell <<'{self._mark}'\n"
            f"{{ {mark}\n{environment.script()}\n_mark prepared\n{steps}}} </dev/null\n"
            f"{self._mark}\n"
            "_mark left$?\n"
            "}\n"
        ).encode(errors="replace")

    def read(self, stdout: bytes, stderr: bytes) -> Reply:
        out, err = self._split(stdout), self._split(stderr)
        marks = [mark for mark, _ in out]
        errors = [text for mark, text in err if mark.isdecimal()]
        ended = [(int(mark), text) for mark, text in out if mark.isdecimal()]
        finished = [(code, text, errors[at] if at < len(errors) else "") for at, (code, text) in enumerate(ended)]
        status = next((int(mark[4:]) for mark in marks if mark.startswith("left")), None)
        last = "" if status is None else f"left{status}"
        words = [text.strip() for stream in (out, err) for mark, text in stream if mark == last]
        return Reply("entered" in marks, "prepared" in marks, finished, status, "\n".join(filter(None, words)))

    def _split(self, stream: bytes) -> list[tuple[str, str]]:
        """Each marker with the text before it; the text after the last one has the marker ''."""
        pieces = re.split(rf"\n{self._mark}:(entered|prepared|left\d+|\d+)\n", stream.decode(errors="replace"))
        return list(zip([*pieces[1::2], ""], pieces[::2], strict=True))
