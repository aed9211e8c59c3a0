"""Starts a controller and three nodes, and writes the commands that reach them from outside their namespaces.

Slurm takes root and its own account for operators, and a slurmd without privileges runs only its own user's jobs. To
have an ordinary user all the same, the caller has two identities. Slurm learns who is asking from munge, so there are
two munge daemons with one key, in user namespaces that give the caller different uids: whoever asks through one is
root, and through the other, the user whom the jobs belong to. Neither has any right on this machine but the caller's.
"""

import os
import pwd
import shlex
import shutil
import subprocess
import sys
from typing import Any

from rich.console import Console

from seatrial.lab.gpus import fleet
from seatrial.lab.part import Part, Unavailable
from seatrial.lab.slurm import config, namespace
from seatrial.lab.slurm.config import NODES, Changes
from seatrial.lab.unpacked import Bundle, write_script

COMMANDS = ("sacct", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
DAEMONS = ("slurmctld", "slurmd", "slurmstepd")
_LIBRARIES = ("libmunge2", "libhwloc15", "liblua5.1-0", "libnuma1", "libreadline8")
SLURM = Bundle(
    "slurm",
    [*COMMANDS, *DAEMONS, "munged"],
    ["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge", *_LIBRARIES],
)


class Slurm(Part):
    name = "slurm"
    needs = ("gpus",)

    @classmethod
    def install(cls, console: Console) -> None:
        trial = "command -v nsenter && unshare --map-user=1 --map-group=1 --keep-caps --net --uts true"
        done = subprocess.run(["sh", "-c", trial], capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(
                f"it needs user and network namespaces ({done.stderr.strip() or 'there is no nsenter'})",
                hint="They take util-linux 2.36 or later, and a kernel that lets users make them.",
            )
        SLURM.install(console)

    def start(self) -> None:
        self.user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        self._slurm_account = pwd.getpwnam("daemon")
        for name in ("work", "dev", "sbin"):
            (self.folder / name).mkdir()
        for name in DAEMONS:  # under any other name, they take themselves for clients and ignore the nodes' GPUs
            (self.folder / "sbin" / name).symlink_to(SLURM.command(name))
        for index in range(fleet.PER_NODE):
            (self.folder / f"dev/gpu{index}").symlink_to(os.devnull)  # Slurm counts only character devices as GPUs
        self._make_namespaces()
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        self._write_commands()
        self.restart()

    def profile(self) -> dict[str, Any]:
        return {
            "slurm": {
                "host": "local://",
                "profile": str(self.folder / "operator.sh"),
                "simulated_gpus": True,
                "work_dir": str(self.folder / "work"),
                "python": sys.executable,
                "operator": True,
                "cluster": "lab",
                "partitions": ["main", "debug"],
                "nodes": list(NODES),
            }
        }

    def facts(self) -> dict[str, Any]:
        """With `bin` on PATH the caller may also do what operators do; with `user_bin` it is an ordinary user."""
        return {
            "bin": str(self.folder / "operator"),
            "user_bin": str(self.folder / "user"),
            "user_profile": str(self.folder / "user.sh"),
            "work_dir": str(self.folder / "work"),
        }

    def restart(self, changes: Changes | None = None) -> None:
        """Start the controller and the nodes afresh, with no jobs."""
        changes = changes or Changes()
        for name in (*NODES, "slurmctld", "munge-user", "munge-root"):
            self.end(name)
        self._start_munge()
        for name in ("state", "spool"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
            (self.folder / name).mkdir()
        self._write_configuration(changes)
        controller = [*self._enter, *_become(self._slurm_account), f"{self.folder}/sbin/slurmctld", "-D", "-c"]
        self.spawn("slurmctld", controller, self._environment("controller"))
        self.wait_until("Slurm's controller", lambda: "UP" in self.ask("scontrol", "ping"))
        for node in changes.nodes:
            hiding = self._hide_work_folder() if node in changes.unshared else []
            daemon = [f"{self.folder}/sbin/slurmd", "-D", "-N", node, "-d", f"{self.folder}/sbin/slurmstepd"]
            self.spawn(node, [*self._enter, *hiding, *daemon], self._environment("node"))
        self.wait_until("Slurm's nodes", lambda: set(self.ask("sinfo", "-hN", "-o%T").split()) == {"idle"})

    def ask(self, command: str, *arguments: str) -> str:
        """What a Slurm command prints."""
        done = subprocess.run(
            [self.folder / "operator" / command, *arguments],
            env={"PATH": os.environ.get("PATH", os.defpath)},
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        return done.stdout

    def _make_namespaces(self) -> None:
        ready = self.folder / "namespaces"
        holder = [sys.executable, "-IS", namespace.__file__, str(ready)]
        self.spawn("namespaces", [*_become(self.user), "--keep-caps", "--net", "--uts", *holder])
        self.wait_until("Slurm's namespaces", ready.exists)
        target = f"--target={self.children['namespaces'].pid}"
        self._enter = [shutil.which("nsenter") or "nsenter", target, "-U", "-n", "-u", "--preserve-credentials"]

    def _start_munge(self) -> None:
        key = self.folder / "munge.key"
        for who, becoming in (("user", []), ("root", _become(pwd.getpwuid(0)))):
            files = [f"--{kind}-file={self.folder}/munge-{who}.{kind}" for kind in ("pid", "seed")]
            options = ["--foreground", "--force", "--group-update-time=-1", f"--key-file={key}", *files]
            socket = self.folder / f"munge-{who}.socket"
            socket.unlink(missing_ok=True)
            command = [*self._enter, *becoming, SLURM.command("munged"), *options, f"--socket={socket}"]
            self.spawn(f"munge-{who}", command, SLURM.environment())
            self.wait_until("munge", socket.exists)

    def _write_commands(self) -> None:
        def write(folder: str, name: str, who: str, enter: list[str]) -> None:
            exports = shlex.join(f"{key}={value}" for key, value in self._environment(who).items())
            command = shlex.join([*enter, SLURM.command(name)])
            write_script(self.folder / folder / name, f'export {exports}\nexec {command} "$@"')

        for name in COMMANDS:
            write("user", name, "user", self._enter)
            write("operator", name, "operator" if name == "scontrol" else "user", self._enter)
            write("inside", name, "user", [])
        for who in ("user", "operator"):
            (self.folder / f"{who}.sh").write_text(f"export PATH={shlex.quote(str(self.folder / who))}:$PATH\n")

    def _write_configuration(self, changes: Changes) -> None:
        user, plugins = self.user.pw_name, os.pathsep.join(map(str, SLURM.find("usr/lib/*/slurm-wlm")))
        # A daemon must be named as the account that it runs as; its peers must name it as munge knows it.
        for who, controller, nodes, munge in (
            ("controller", self._slurm_account.pw_name, "root", "user"),
            ("node", user, user, "root"),
            ("user", user, "root", "user"),
            ("operator", user, "root", "root"),
        ):
            socket = f"socket={self.folder}/munge-{munge}.socket"
            own = {"SlurmUser": controller, "SlurmdUser": nodes, "AuthInfo": socket, "PluginDir": plugins or None}
            (self.folder / f"{who}.conf").write_text(config.slurm_conf(self.folder, changes, own))
        (self.folder / "gres.conf").write_text(
            f"Name=gpu Type=h100 File={self.folder}/dev/gpu[0-{fleet.PER_NODE - 1}]\n"
        )
        (self.folder / "job_submit.lua").write_text(config.job_submit_lua(changes))
        write_script(self.folder / "prolog", changes.prolog)
        gpus = self.others["gpus"]
        path = shlex.quote(f"export PATH={gpus['bin']}:{self.folder}/inside:")
        lines = [
            f'echo {path}"$PATH"',
            'echo "export SEATRIAL_LAB_NODE=$SLURMD_NODENAME"',
            *(shlex.join(["echo", f"export {key}={value}"]) for key, value in gpus.get("env", {}).items()),
            changes.task_prolog,
        ]
        write_script(self.folder / "task-prolog", "\n".join(lines))

    def _environment(self, who: str) -> dict[str, str]:
        return {"SLURM_CONF": str(self.folder / f"{who}.conf"), **SLURM.environment()}

    def _hide_work_folder(self) -> list[str]:
        script = 'mount -n -t tmpfs tmpfs work && exec "$@"'
        return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *_become(self.user)]


def _become(account: pwd.struct_passwd) -> list[str]:
    return ["unshare", f"--map-user={account.pw_uid}", f"--map-group={account.pw_gid}"]


PART = Slurm
