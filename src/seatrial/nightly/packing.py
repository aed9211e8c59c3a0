"""For a job on another machine: which files go with it, which are secrets, and how the profile must change to fit."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, get_args
from urllib.parse import parse_qsl, urlencode

from seatrial import reading, redaction
from seatrial.errors import BadInput
from seatrial.nightly.job import require_printable
from seatrial.profile.batch import Host as HostType
from seatrial.profile.document import Origin, Text
from seatrial.profile.loading import escaped, variables_in
from seatrial.profile.written import Key, Written, at, dotted, leaves, replaced, types_of

LARGEST_FILE = 2**20

_IS_HOST = get_args(HostType)[-1]
_PUBLIC = ("ca_file", "workloads")  # a file at any other key is treated as a secret
_SSH = ("ssh", "safe-ssh", "paramiko")
_ORIGIN = Origin("seatrial nightly", Path())


@dataclass(frozen=True)
class Host:
    key: Key
    scheme: str

    @property
    def is_ssh(self) -> bool:
        return self.scheme in _SSH


@dataclass(frozen=True)
class SecretFile:
    """The job finds it at `path`. It is `source` on this machine, if that is known."""

    name: str
    path: str
    what: str
    source: Path | None


def hosts_of(profile: Written) -> list[Host]:
    found = []
    for key, text in leaves(profile.data):
        if _IS_HOST in types_of(key) and (address := text if key in profile.unknown else profile.value(*key)):
            found.append(Host(key, address.partition("://")[0] if "://" in address else "ssh"))
    return found


@dataclass
class Packing:
    """All paths are from the job's working folder.

    Attributes:
        copies_in: the folder for copies of files that are no secrets; `secrets_in` is for those that are.
        repository: a folder that the job has too, so that a file in it needs no copy.
        changes: the keys that the job's profile has other values for.
    """

    profile: Written
    copies_in: PurePosixPath
    secrets_in: PurePosixPath
    repository: Path | None = None
    changes: dict[Key, Any] = field(default_factory=dict)
    copies: dict[str, bytes] = field(default_factory=dict)
    secrets: dict[str, SecretFile] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def data(self) -> dict[str, Any]:
        """The job's profile."""
        data = self.profile.data
        for key, value in self.changes.items():
            data = replaced(data, key, value)
        return data

    def pack_profile(self) -> None:
        if at(self.profile.data, ("ray", "python")):
            self.changes["ray", "python"] = None
        for key, _ in leaves(self.data):
            if Path in types_of(key) and (key in self.profile.unknown or self.profile.value(*key)):
                self.changes[key] = _literal(self._pack_file(key))
        for host in hosts_of(self.profile):
            self._pack_host(host)
        if any(name.endswith("kubeconfig") for name in self.secrets):
            self.warnings.append(
                "give the job a kubeconfig of its own, which names no other file and no credential plugin. "
                "`kubectl config view --minify --flatten --context NAME` prints one context whole."
            )

    def pack_checks(self, path: Path) -> None:
        """A site's own checks keep their paths, since their ids hold those. `path` is from the working folder."""
        conftests = [folder / "conftest.py" for folder in path.parents]
        for file in (*filter(Path.is_file, conftests), *_code_in(path)):
            if (content := _unless_secret(file)) is not None:
                self.copies[file.as_posix()] = content
            else:
                self._secret(_name(file.parts), f"{file}, which seems to hold a secret", file, file.as_posix())

    def _pack_file(self, key: Key) -> str:
        given = self.profile.value(*key)
        source = given.origin.folder / Path(given).expanduser() if given else None
        if source and any(part in _PUBLIC for part in key):
            if self.repository and (inside := path_within(source, self.repository)):
                return inside.as_posix()
            if (content := _unless_secret(source)) is not None:
                return self._copy(f"{_name(key)}/{source.name}", content)
        return self._secret(_name(key), f"the file of {dotted(key)}", source)

    def _pack_host(self, host: Host) -> None:
        key, name = dotted(host.key), _name(host.key)
        written, expanded = str(at(self.profile.data, host.key)), self.profile.value(*host.key) or ""
        address, _, query = (expanded if "?" in expanded else written).partition("?")
        if "?" in written:
            address = written.partition("?")[0]
        options = dict(parse_qsl(query))
        files = {option: _source(options.get(option)) for option in ("ssh_config", "ssh_identity_file", "kubeconfig")}
        if host.is_ssh:
            identity = f"{name}-key" if options.pop("ssh_identity_file", None) else "ssh-key"
            what = f"a private ssh key with no passphrase, for {key}"
            config = [
                f"IdentityFile {self._secret(identity, what, files['ssh_identity_file'])}",
                f"UserKnownHostsFile {self._secret('ssh-known-hosts', 'known_hosts, with each host key', None)}",
            ]
            if own := files["ssh_config"]:
                if (content := _unless_secret(own)) is None:
                    raise BadInput(f"{own}, which {key} names, seems to hold a secret", hint="Take the secret out.")
                config.append(content.decode(errors="replace"))
            options["ssh_config"] = self._copy(f"{name}/ssh_config", "\n".join([*config, ""]).encode())
            note = "the job does not read your ~/.ssh. Put a host's user, and any jump host, into the profile's "
            self.warnings += [note + "address or into a file that `?ssh_config=FILE` names."]
        else:
            if "kubeconfig" in options:
                options["kubeconfig"] = self._secret(
                    f"{name}-kubeconfig", f"the kubeconfig of {key}", files["kubeconfig"]
                )
            self.warnings.append(f"{key} is {host.scheme}://, so the job needs the programs for that where it runs.")
        if options:
            self.changes[host.key] = Text.at(f"{address}?{urlencode(options, safe='/${}:')}", _ORIGIN)

    def _copy(self, name: str, content: bytes) -> str:
        path = str(self.copies_in / name)
        require_printable([path])
        self.copies[path] = content
        return path

    def _secret(self, name: str, what: str, source: Path | None, path: str = "") -> str:
        return self.secrets.setdefault(name, SecretFile(name, path or str(self.secrets_in / name), what, source)).path


def path_within(path: Path, folder: Path) -> Path | None:
    """`path` as seen from `folder`, or None if it is outside."""
    named, folder = path.parent.resolve() / path.name, folder.resolve()
    if not path.resolve().is_relative_to(folder):
        return None
    return (named if path.is_file() and named.is_relative_to(folder) else path.resolve()).relative_to(folder)


def from_here(word: str) -> str:
    """An argument of `seatrial run` for a job elsewhere. A path of checks must be in the working folder."""
    file, separator, check = word.partition("::")
    if not (file and os.path.exists(file)):  # noqa: PTH110 - Path raises for too long a name
        return word
    if not (inside := path_within(Path(file), Path.cwd())):
        raise BadInput(
            f"{file} is outside this folder, so the job would not have it",
            hint="Run `seatrial nightly` in a folder that holds your checks.",
        )
    return f"{'./' * str(inside).startswith(('-', '@'))}{inside}{separator}{check}"


def _code_in(path: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(path if path.is_dir() else path.parent):
        is_installed = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = sorted(name for name in folders if path.is_dir() and not (is_installed or name.startswith(".")))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".sh")))


def _unless_secret(file: Path) -> bytes | None:
    content = reading.read_bytes(file, limit=LARGEST_FILE, what="file for the job")
    text = content.decode(errors="replace")
    return content if redaction.redact(text) == text else None


def _source(given: str | None) -> Path | None:
    return Path(os.path.expanduser(given)) if given and not variables_in(given) else None  # noqa: PTH111


def _name(parts: Key) -> str:
    return re.sub(r"[^a-z0-9]+", "-", "-".join(map(str, parts)).lower()).strip("-")


def _literal(text: str) -> Text:
    return Text.at(escaped(text), _ORIGIN)
