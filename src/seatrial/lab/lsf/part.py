"""Starts the stand-in's daemon, and writes its commands and its `profile.lsf`."""

import shlex
import sys
from pathlib import Path
from typing import Any

from seatrial.lab.gpus.fleet import PER_NODE
from seatrial.lab.lsf.cluster import HOSTS, MASTERS, NAME, QUEUES
from seatrial.lab.lsf.commands import COMMANDS
from seatrial.lab.part import Part
from seatrial.lab.unpacked import write_script


class Lsf(Part):
    name = "lsf"
    needs = ("gpus",)

    def start(self) -> None:
        socket, client = self.folder / "socket", Path(__file__).with_name("client.py")
        for command in COMMANDS:
            line = shlex.join([sys.executable, "-IS", str(client), str(socket), command])
            write_script(self.folder / "bin" / command, f'exec {line} "$@"')
        (self.folder / "work").mkdir()
        (self.folder / "lsf.conf").write_text(f'LSF_MASTER_LIST="{" ".join(MASTERS)}"\nLSF_ROOT_USER=Y\n')
        folder = shlex.quote(str(self.folder))
        (self.folder / "profile.lsf").write_text(f'export LSF_ENVDIR={folder} PATH={folder}/bin:"$PATH"\n')
        self.spawn("daemon", [sys.executable, "-m", "seatrial.lab.lsf.daemon", self.folder, self.others["gpus"]["bin"]])
        self.wait_until("the LSF stand-in", socket.exists)

    def profile(self) -> dict[str, Any]:
        return {
            "lsf": {
                "host": "local://",
                "profile": str(self.folder / "profile.lsf"),
                "work_dir": str(self.folder / "work"),
                "cluster": NAME,
                "queues": list(QUEUES),
                "hosts": list(HOSTS),
                "gpu_hosts": dict.fromkeys(HOSTS, PER_NODE),
                "stand_in": True,
                "simulated_gpus": True,
            }
        }

    def facts(self) -> dict[str, Any]:
        return {"bin": str(self.folder / "bin")}


PART = Lsf
