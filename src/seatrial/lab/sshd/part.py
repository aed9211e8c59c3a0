"""Starts sshd with keys of its own. It lets in the lab's caller, with the lab's key, and nobody else."""

import os
import pwd
import shlex
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rich.console import Console

from seatrial.lab.part import Part, Unavailable
from seatrial.lab.ports import free_ports
from seatrial.lab.unpacked import Bundle, write_script

SERVER = Bundle("openssh-server", ["sshd"], ["openssh-server", "libwrap0", "libnsl2"])
CLIENT = Bundle("openssh-client", ["ssh", "ssh-keygen"], ["openssh-client"])

# As root, sshd insists on an account and on a folder in /run. It gets both in a mount namespace that only it sees.
_AS_ROOT = """set -e
mount -n --bind passwd /etc/passwd
[ ! -e /etc/shadow ] || mount -n --bind shadow /etc/shadow
[ -d /run/sshd ] || { mount -n -t tmpfs -o mode=755 tmpfs /run; mkdir -m 755 /run/sshd; }
exec "$@"
"""


class Sshd(Part):
    name = "sshd"

    @classmethod
    def install(cls, console: Console) -> None:
        if os.getuid() == 0:
            trial = subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True, text=True, check=False)
            if trial.returncode:
                raise Unavailable(f"as root it needs a mount namespace ({trial.stderr.strip()})")
        SERVER.install(console)
        CLIENT.install(console)

    def start(self) -> None:
        self.port = free_ports(1)[0]
        self.user = pwd.getpwuid(os.getuid()).pw_name
        (self.folder / "home").mkdir()
        write_script(self.folder / "bin/ssh", f'exec {shlex.quote(CLIENT.command("ssh"))} "$@"')
        for key in ("host_key", "client_key"):
            keygen = [CLIENT.command("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", key]
            subprocess.run(keygen, cwd=self.folder, check=True, timeout=60)
        self._write_client_files()
        self._write_server_config()
        command = [SERVER.command("sshd"), "-D", "-e", "-f", str(self.folder / "sshd_config")]
        if os.getuid() == 0:
            self._write_accounts()
            command = ["unshare", "--mount", "--propagation", "slave", "sh", "-c", _AS_ROOT, "sh", *command]
        self.spawn("sshd", command, SERVER.environment())
        self.wait_until("sshd to let us in", self._lets_us_in, within=60)

    def profile(self) -> dict[str, Any]:
        return {}

    def facts(self) -> dict[str, Any]:
        """`direct` and `jump` are testinfra hosts. `bin` holds an `ssh`, for a machine that has none on PATH."""
        config = self.folder / "ssh_config"
        return {
            "direct": f"ssh://lab-login?ssh_config={quote(str(config))}",
            "jump": f"ssh://lab-inner?ssh_config={quote(str(config))}",
            "ssh_config": str(config),
            "known_hosts": str(self.folder / "known_hosts"),
            "key": str(self.folder / "client_key"),
            "bin": str(self.folder / "bin"),
            "log": str(self.folder / "sshd.log"),
            "port": self.port,
            "user": self.user,
        }

    def _lets_us_in(self) -> bool:
        command = [f"{self.folder}/bin/ssh", "-F", f"{self.folder}/ssh_config", "-oBatchMode=yes", "lab-login", "true"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False)
        return done.returncode == 0

    def _write_client_files(self) -> None:
        host_key = (self.folder / "host_key.pub").read_text()
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {host_key}")
        (self.folder / "ssh_config").write_text(f"""\
Host lab-inner
  ProxyJump lab-login
Host *
  HostName 127.0.0.1
  Port {self.port}
  User {self.user}
  IdentityFile "{self.folder}/client_key"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile "{self.folder}/known_hosts"
  GlobalKnownHostsFile /dev/null
""")

    def _write_server_config(self) -> None:
        # From OpenSSH 9.8 on, sshd hands each connection to helpers, which it seeks where they would be installed.
        helpers = "".join(
            f'Sshd{job.title()}Path "{path}"\n'
            for job in ("session", "auth")
            for path in SERVER.find(f"usr/lib/openssh/sshd-{job}")
        )
        (self.folder / "sshd_config").write_text(f"""\
ListenAddress 127.0.0.1:{self.port}
HostKey "{self.folder}/host_key"
AuthorizedKeysFile "{self.folder}/client_key.pub"
AuthenticationMethods publickey
AllowUsers {self.user}
PermitRootLogin prohibit-password
StrictModes no
PidFile none
PermitUserRC no
PermitTTY no
AllowAgentForwarding no
AllowStreamLocalForwarding no
AllowTcpForwarding local
PermitOpen 127.0.0.1:{self.port}
MaxStartups 100
AcceptEnv SEATRIAL_LAB_NODE
SetEnv "HOME={self.folder}/home"
{helpers}""")

    def _write_accounts(self) -> None:
        ours = [f"{self.user}:*:0:0::{self.folder}/home:/bin/sh", "sshd:*:65533:65533::/run/sshd:/bin/false"]
        others = Path("/etc/passwd").read_text().splitlines()
        lines = [*ours, *(line for line in others if line.partition(":")[0] not in (self.user, "sshd"))]
        (self.folder / "passwd").write_text("\n".join(lines) + "\n")
        (self.folder / "shadow").write_text(f"{self.user}:*:::::::\n")


PART = Sshd
