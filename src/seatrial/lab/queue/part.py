"""The lab's queue."""

import json
import secrets
import socket
import sys
from typing import Any

from seatrial.lab.part import Part
from seatrial.lab.ports import free_ports

CPUS = 32  # the stand-in's own accounts: they are not reserved on Ray
MEMORY = 100


class Queue(Part):
    name = "queue"
    needs = ("ray",)

    def start(self) -> None:
        (self._port,) = free_ports(1)
        ray = self.others["ray"]
        (self.folder / "token").write_text(secrets.token_hex(32))
        settings = {
            "port": self._port,
            "token_file": str(self.folder / "token"),
            "ray": dict(ray),
            "capacity": {"cpu": CPUS, "gpu": ray["gpus"], "memory": MEMORY},
        }
        (self.folder / "settings.json").write_text(json.dumps(settings))
        self.spawn("server", [sys.executable, "-m", "seatrial.lab.queue.server", "settings.json"])
        self.wait_until("the queue to listen", self._listens)

    def profile(self) -> dict[str, Any]:
        return {
            "queue": {
                "url": f"http://127.0.0.1:{self._port}",
                "token_file": str(self.folder / "token"),
                "stand_in": True,
                "simulated_gpus": True,
                "short_timeout": 2,
                "order": {"first": "highest", "memory": MEMORY // 2 + 1},
            }
        }

    def _listens(self) -> bool:
        with socket.create_connection(("127.0.0.1", self._port), timeout=5):
            return True


PART = Queue
