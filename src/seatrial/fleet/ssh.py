"""Reads a node over ssh, outside any scheduler."""

import re

from seatrial.clients.shell import Shell
from seatrial.errors import Blocked
from seatrial.run import Run


def read_over_ssh(run: Run, system: str, template: str, node: str, script: str, within: float) -> str:
    if not re.fullmatch(r"\w[\w.-]*", node, re.ASCII):  # the cluster's text, about to become part of an address
        raise Blocked("its name is not a host name")
    shell = Shell(template.replace("{node}", node), system=system, limit=run.timeouts.call)
    try:
        return shell.run(script, limit=within, what="nvidia-smi").text
    finally:
        shell.close()
