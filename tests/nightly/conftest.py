import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from seatrial import cli, output
from seatrial.nightly import wheel

ODD = """a b%n $HOME $(id) ${{x}} 'c' "d" \\%e"""
_wheel = functools.cache(wheel.content)


class Operator:
    """Works in a repository whose path no shell, unit file or crontab takes as it is."""

    odd = ODD

    def __init__(self, capsys):
        self._capsys = capsys
        self.said = ""

    def put(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        return Path(name).absolute()

    def program(self, name, script):
        self.put(name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        return Path(name).absolute()

    def seatrial(self, *words):
        status = cli.main(list(map(str, words)))
        self.said = "".join(self._capsys.readouterr())
        return status

    def write(self, kind, *words, site="staging"):
        image = ["--image", "registry.example/seatrial:1"] * (kind == "kubernetes")
        return self.seatrial("nightly", kind, "--site", site, *image, *words)

    @staticmethod
    def mount(objects, folder):
        """Lays out the pod's working folder, and gives the container's arguments as a kubelet passes them."""
        pod = objects[-1]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        (data,) = (item["data"] for item in objects if item["kind"] == "ConfigMap")
        for source in pod["volumes"][0]["projected"]["sources"]:
            for kind, content in source.items():
                for item in content["items"]:
                    (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
                    (folder / item["path"]).write_text(data[item["key"]] if kind == "configMap" else "given to the job")
        words = pod["containers"][0]["args"]
        assert "$" not in "".join(words).replace("$$", "")
        return [word.replace("$$", "$").replace(pod["containers"][0]["workingDir"], str(folder)) for word in words]

    def validate(self, program, *words):
        if not shutil.which(program):
            assert not (os.environ.get("CI") and program in ("actionlint", "shellcheck"))
            pytest.skip(f"{program} is not on PATH")
        done = subprocess.run([program, *words], capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.fixture
def operator(tmp_path, monkeypatch, capsys):
    (tmp_path / ODD / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / ODD)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ODD / "config"))
    monkeypatch.setattr(wheel, "content", _wheel)
    monkeypatch.setattr(output, "guard_terminal", lambda: None)
    return Operator(capsys)
