"""The lab's Ray."""

import json
import secrets
import shlex
import shutil
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import psutil
import requests

from seatrial.lab.home import fault_flag
from seatrial.lab.part import Part
from seatrial.lab.ports import free_ports
from seatrial.lab.ray import autoscaler, installing
from seatrial.lab.setups import START_DELAY

if TYPE_CHECKING:
    from rich.console import Console

CPUS = 1  # on each node; every CPU costs each job a worker process
GPUS = {"head": 0, "worker-1": 4, "worker-2": 4}
HOST = "127.0.0.1"
Autoscaler = Literal["v1", "v2"]

# A stand-in for `nvidia-smi -L`. Ray hides no card, so it lists all of its node's.
_LIST_CARDS = 'for n in $SEATRIAL_LAB_CARDS; do echo "GPU $n: stand-in (UUID: GPU-$SEATRIAL_LAB_NODE-$n)"; done'

# With a `ray_bootstrap_config.yaml` in HOME, these keep Ray from contacting anything, and on loopback.
_ISOLATED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_LEAN = {
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    "SSL_CERT_FILE": "/dev/null",  # or else each job's supervisor reads every authority's certificate
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "OMP_NUM_THREADS": "1",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "170",
}
_SYSTEM_CONFIG = {
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "worker_niceness": 0,  # at Ray's 15, the lab's other parts starve its workers
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "memory_monitor_refresh_ms": 0,
    "raylet_report_resources_period_milliseconds": 250,
    "agent_register_timeout_ms": 170_000,
    "health_check_period_ms": 1000,  # a killed node refuses at once, and a slow one has 30 s for each try
    "health_check_timeout_ms": 30_000,
    "health_check_failure_threshold": 3,
    "local_fs_capacity_threshold": 1.0,
}


class Ray(Part):
    name = "ray"
    needs = ("gpus",)

    @classmethod
    def install(cls, console: "Console") -> None:
        installing.install(console)

    def start(self) -> None:
        self._gcs, self._dashboard, self._client = free_ports(3)
        self.token = secrets.token_hex(32)
        self.token_file = self.folder / "token"
        self.token_file.write_text(self.token)
        (self.folder / "cluster-token").write_text(self.token)
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        (self.folder / "bin").mkdir()
        python = f'exec {shlex.quote(str(installing.python()))} "$@"'
        for program, script in {"python": python, "nvidia-smi": _LIST_CARDS}.items():
            (self.folder / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / "bin" / program).chmod(0o755)
        self.restart()

    def restart(self, scaling: Autoscaler | None = None) -> None:
        """Start afresh at the same address. With `scaling` there is only a head without CPUs, and that autoscaler."""
        for node in GPUS:
            self.end(node)
        for session in self.folder.glob("session_2*"):
            shutil.rmtree(session)
        self._scaling = scaling
        nodes = ["head"] if scaling else list(GPUS)
        self._spawn_node("head")
        self.wait_until("Ray's GCS", lambda: _listens(self._gcs) and any(self.folder.glob("session_*/logs/monitor*")))
        for worker in nodes[1:]:
            self._spawn_node(worker)
        for node in nodes:
            self._wait_for(node)
        self.wait_until("Ray's client server", lambda: _listens(self._client))

    def profile(self) -> dict[str, Any]:
        inventory = {"nodes": len(GPUS), "cpus": CPUS * len(GPUS), "gpus": sum(GPUS.values())}
        return {
            "ray": {
                "dashboard": f"http://{HOST}:{self._dashboard}",
                "client": f"ray://{HOST}:{self._client}",
                "token_file": str(self.token_file),
                "python": str(installing.python()),
                "simulated_gpus": True,
                **({} if self._scaling else {"inventory": inventory}),
            }
        }

    def facts(self) -> dict[str, Any]:
        return {
            "dashboard": f"http://{HOST}:{self._dashboard}",
            "token_file": str(self.folder / "cluster-token"),
            "gcs": f"{HOST}:{self._gcs}",
            "gpus": sum(GPUS.values()),
            "started": autoscaler.started(self._listed()) if self._scaling else [],
        }

    def kill_node(self, name: str) -> None:
        """Kill a worker, and return when Ray has noticed."""
        if name in self.children:
            self.end(name)
            self.wait_until(f"Ray to miss {name}", lambda: self._state_of(name) != "ALIVE")

    def restart_node(self, name: str, *, gpus: int | None = None) -> None:
        self.kill_node(name)
        self._spawn_node(name, gpus)
        self._wait_for(name)

    def head_process(self, argument: str) -> psutil.Process:
        """The process of the head that has `argument` in its command line."""
        children = psutil.Process(self.children["head"].pid).children()
        return next(child for child in children if argument in " ".join(child.cmdline()))

    def _spawn_node(self, name: str, gpus: int | None = None) -> None:
        (self.folder / f"{name}.id").unlink(missing_ok=True)
        (agent,) = free_ports(1)
        (self.folder / f"{name}.agent").write_text(str(agent))
        settings: dict[str, Any] = {
            "node_name": name,
            "node_ip_address": HOST,
            "num_cpus": CPUS,
            "num_gpus": GPUS[name] if gpus is None else gpus,
            "memory": 2**30,
            "object_store_memory": 100 * 2**20,
            "temp_dir": str(self.folder),
            "dashboard_agent_listen_port": agent,
            "include_log_monitor": False,
            "min_worker_port": 0,
            "max_worker_port": 0,
            "node_manager_port": 0,
        }
        if name == "head":
            settings |= {
                "gcs_server_port": self._gcs,
                "include_dashboard": True,
                "dashboard_host": HOST,
                "dashboard_port": self._dashboard,
                "ray_client_server_port": self._client,
                "_system_config": _SYSTEM_CONFIG,
            }
        else:
            settings["gcs_address"] = f"{HOST}:{self._gcs}"
        here = Path(__file__).parent
        environment = {
            "PATH": f"{self.folder / 'bin'}:{self.others['gpus']['bin']}:/usr/bin:/bin",
            "PYTHONPATH": str(here / "hooks"),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.folder / "cluster-token"),
            "RAY_TMPDIR": str(self.folder),
            "TMPDIR": str(self.folder),
            "SEATRIAL_LAB_FAULTS": str(fault_flag("")),
            "SEATRIAL_LAB_NODE": name,
            "SEATRIAL_LAB_START_DELAY": str(START_DELAY),
            "SEATRIAL_LAB_CARDS": " ".join(map(str, range(settings["num_gpus"]))),
        }
        if self._scaling:
            (self.folder / "scaling.json").write_text(json.dumps(autoscaler.configuration(f"{HOST}:{self._gcs}")))
            settings |= {"num_cpus": 0, "autoscaling_config": str(self.folder / "scaling.json")}
            environment |= autoscaler.environment(self._scaling)
        command = [str(installing.python()), "-P", str(here / "node.py"), json.dumps(settings)]
        self.spawn(name, command, _ISOLATED | _LEAN | environment)

    def _wait_for(self, name: str) -> None:
        agent = int((self.folder / f"{name}.agent").read_text())
        self.wait_until(f"Ray's {name}", lambda: _listens(agent) and self._state_of(name) == "ALIVE")
        if not self._scaling:  # until then, a run would need a job to learn which of its GPUs are free
            node_id = (self.folder / f"{name}.id").read_text()
            self.wait_until(f"Ray's report on {name}", lambda: node_id in self._get("cluster_status").text)

    def _state_of(self, name: str) -> str:
        node_id = (self.folder / f"{name}.id").read_text()
        return next((str(node["state"]) for node in self._listed() if node["node_id"] == node_id), "")

    def _listed(self) -> list[dict[str, Any]]:
        return list(self._get("v0/nodes?limit=10000").json()["data"]["result"]["result"])

    def _get(self, path: str) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {self.token}"}
            reply = session.get(f"http://{HOST}:{self._dashboard}/api/{path}", headers=headers, timeout=10)
        reply.raise_for_status()
        return reply


def _listens(port: int) -> bool:
    socket.create_connection((HOST, port), timeout=5).close()
    return True


PART = Ray
