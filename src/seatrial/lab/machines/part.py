"""Three names for the lab's sshd. Each login gets the stand-in GPUs of its name.

While a fault or set-up of the network is in, eight hosts with shaped links and no GPUs take their place.
"""

import shlex
import shutil
import socket
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from rich.console import Console

from seatrial.files import write_atomically
from seatrial.lab.home import is_broken
from seatrial.lab.machines import links
from seatrial.lab.part import Part, Unavailable
from seatrial.lab.setups import START_DELAY

HOSTS = ("host-1", "host-2", "host-3")


class Machines(Part):
    name = "machines"
    needs = ("gpus", "sshd")
    _links: links.Links | None = None

    @classmethod
    def install(cls, console: Console) -> None:
        if not shutil.which("ssh"):
            raise Unavailable("it needs ssh on PATH", hint="Install OpenSSH's client.")

    def start(self) -> None:
        self._dead_end = socket.socket()  # it never listens, so a connection to it is refused
        self._dead_end.bind(("127.0.0.1", 0))
        self.render()

    def render(self) -> None:
        """Write the client's configuration as the faults that are in would have it."""
        sshd = self.others["sshd"]
        dead = HOSTS if is_broken("machines-all-down") else HOSTS[-1:] if is_broken("machines-host-down") else ()
        hosts = "".join(
            f"Host {host}\n  SetEnv SEATRIAL_LAB_NODE={host}\n"
            f"  Port {self._dead_end.getsockname()[1] if host in dead else sshd['port']}\n"
            for host in (*HOSTS, *links.HOSTS)
        )
        write_atomically(self.folder / "ssh_config", f'{hosts}Host *\n  Include "{sshd["ssh_config"]}"\n')

    def link_up(self, damage: Mapping[str, str]) -> None:
        """Make the eight hosts if they are not there, and do that damage to them."""
        self._links = self._links or links.Links.make(self)
        self._links.do(damage)

    def link_down(self) -> None:
        self._links = None
        for name in list(self.children):
            self.end(name)

    def facts(self) -> dict[str, Any]:
        return {"namespaces": self._links.pids if self._links else {}}

    def profile(self) -> dict[str, Any]:
        setup = f'export PATH={shlex.quote(self.others["gpus"]["bin"])}:"$PATH" NVIDIA_VISIBLE_DEVICES=all'
        if self._links:
            setup = f'export PATH={shlex.quote(str(self.folder / "bin"))}:"$PATH"'
        if is_broken("machines-slow-start"):
            setup += f"; sleep {START_DELAY}"
        return {
            "machines": {
                "host": f"ssh://{{node}}?ssh_config={quote(str(self.folder / 'ssh_config'))}",
                "nodes": list(links.HOSTS if self._links else HOSTS),
                "setup": setup,
                "simulated_gpus": True,
            }
        }


PART = Machines
