"""Hosts with no scheduler, over ssh or on this machine."""

from seatrial.clients.machines.system import Machines

__all__ = ["Machines"]
