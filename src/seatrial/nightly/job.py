"""What every kind of job starts from, and what it comes to."""

import hashlib
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import time
from pathlib import Path
from typing import Any

import yaml

from seatrial.errors import BadInput
from seatrial.profile.document import Text, read_document
from seatrial.profile.loading import variables_in
from seatrial.profile.model import Timeouts
from seatrial.profile.written import Key, Written, dotted, leaves, spells_a_secret
from seatrial.text import printable

_LONGEST_NAME = 30
_TO_CLEAN_UP = 3600.0
_NEARLY_A_DAY = 23 * 3600.0
_OF_ANY_MACHINE = ("HOME", "PATH", "PWD")


@dataclass(frozen=True)
class Job:
    """What was asked for.

    Attributes:
        name: from `job_name`, so that it is safe in any file.
        profile: None for the lab.
        arguments: for `seatrial run`, besides the site and `settings`.
        folder: where the job's files go.
        packages: what pip installs beside seatrial, where the job installs it.
    """

    name: str
    profile: Written | None
    settings: list[str]
    arguments: list[str]
    at: time
    folder: Path
    packages: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"seatrial-{self.name}"

    @property
    def schedule(self) -> str:
        return f"{self.at.minute} {self.at.hour} * * *"

    @property
    def minutes(self) -> int:
        """When the scheduler should end the job: well after the run would have stopped by itself."""
        given = self.profile and self.profile.value("timeouts", "run")
        seconds = Timeouts.model_validate({"run": given}).run + _TO_CLEAN_UP
        burns_in = any(word.startswith("--burn-in") for word in self.arguments)
        if burns_in or (self.profile and (self.profile.holds_nodes or ("timeouts", "run") in self.profile.unknown)):
            seconds = max(seconds, _NEARLY_A_DAY)
        return round(seconds / 60)


@dataclass
class Output:
    """The files of a job, what the operator must know first, and the steps that install it."""

    files: dict[Path, str | bytes]
    warnings: list[str]
    steps: list[str]

    @property
    def instructions(self) -> str:
        steps = (f"{number}. {step}".replace("\n", "\n     ") for number, step in enumerate(self.steps, 1))
        return printable("\n".join([*(f"Note: {warning}" for warning in self.warnings), *steps]), 100_000)

    def with_header(self, path: Path, body: str) -> "Output":
        """Add the job's main file, with the instructions at its top."""
        lines = ["Written by `seatrial nightly`.", *self.instructions.splitlines()]
        self.files = {path: "".join(f"# {line}\n" for line in lines) + body, **self.files}
        return self


@dataclass(frozen=True)
class Variable:
    """One that the job must be given, unless it `is_optional`, for the profile's `key`."""

    name: str
    key: str
    is_optional: bool = False

    def __str__(self) -> str:
        return f"{self.name}: for {self.key}" + (" (optional)" if self.is_optional else "")


def job_name(text: str) -> str:
    """Fit for Kubernetes, systemd and a file name. Two texts do not share one."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower())[:_LONGEST_NAME].strip("-")
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]
    return name if name and name == text else f"{name or 'site'}-{digest}"


def variables_of(data: dict[str, Any], files: Iterable[Path] = ()) -> list[Variable]:
    """What a profile's values read, and the `extends` of those `files`."""
    values: list[tuple[Key, str]] = [*leaves(data)]
    values += [(("extends",), read_document(file).get("extends") or "") for file in files]
    found: dict[str, Variable] = {}
    for key, text in values:
        for name, default in variables_in(text):
            if name not in _OF_ANY_MACHINE and (name not in found or (found[name].is_optional and default is None)):
                found[name] = Variable(name, dotted(key), default is not None)
    return list(found.values())


def refuse_secrets(data: dict[str, Any], why: str) -> None:
    if keys := [dotted(key) for key, text in leaves(data) if spells_a_secret(key, text)]:
        raise BadInput(
            f"{' and '.join(keys)} would put a secret into {why}",
            hint="Write ${NAME} in place of the secret, in single quotes after --set. The job then asks for NAME.",
        )


def require_printable(texts: Iterable[object]) -> None:
    for text in map(str, texts):
        if not text.isprintable():
            hint = "Rename it, or leave it out."
            raise BadInput(f"a job cannot hold {text!r}: it has a line break or a control character", hint=hint)


def shell(*words: object) -> str:
    """A command line. No `${{` is left in it, which GitHub would replace."""
    require_printable(words)
    return shlex.join(map(str, words)).replace("${{", "$''{{")


def as_yaml(*documents: Any, one_line: bool = False) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=2**30, default_flow_style=one_line)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: Text) -> Any:
    """Quoted only if it was: in parts of a profile, that tells a number from a word."""
    tag = dumper.resolve(yaml.ScalarNode, str(text), (True, False))
    if text.plain and not tag.endswith(":null"):
        return dumper.represent_scalar(tag, str(text))
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style='"')


def _represent_dict(dumper: Any, mapping: dict[str, Any]) -> Any:
    return dumper.represent_dict({str(key): value for key, value in mapping.items()})


def _represent_str(dumper: Any, text: str) -> Any:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(Text, _represent_text)
_Dumper.add_representer(dict, _represent_dict)
_Dumper.add_representer(str, _represent_str)
