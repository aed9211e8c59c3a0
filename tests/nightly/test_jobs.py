"""What `seatrial nightly` writes. Each job's commands are executed; a recorder stands where `seatrial` would."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from seatrial import shipped, verdict
from seatrial.profile import load_profile

KINDS = ["systemd", "cron", "kubernetes", "github", "gitlab"]
RECORD = 'printf "%s\\0" "$@" > "$RECORDED"'
BASE = """\
kubernetes: {kubeconfig: ../kubeconfig, context: "0123", pod_spec: {a: 1, b: "2"}}
kai:
ray: {dashboard: "https://ray.example", token: "${RAY_TOKEN}", ca_file: ../../ca.pem}
"""
STAGING = """\
extends: parts/base.yaml
gpu_budget: ${BUDGET:-4}
queue: {url: "${QUEUE}", token_file: token}
slurm: {host: "ssh://me@login.example?ssh_identity_file=/keys/mine&timeout=5", setup: "echo $${HOME}"}
notify: [{url: "${HOOK}", ca_file: ../../outside.pem}]
"""
VARIABLES = {"RAY_TOKEN": "swordfish-1", "QUEUE": "http://queue.example", "HOOK": "https://chat.example/swordfish-2"}


@pytest.fixture
def operator(operator, monkeypatch):
    operator.put("profiles/parts/base.yaml", BASE)
    operator.put("profiles/staging.yaml", STAGING)
    for name in ("profiles/kubeconfig", "profiles/token"):
        operator.put(name, "swordfish-3")
    for name in ("ca.pem", "../outside.pem"):
        operator.put(name, "an authority\n")
    monkeypatch.setenv("RECORDED", str(Path("../recorded").absolute()))
    return operator


def written():
    return {
        path: path.read_bytes() for top in ("nightly", ".github") for path in Path(top).rglob("*") if path.is_file()
    }


def recorded():
    return Path(os.environ["RECORDED"]).read_text().split("\0")[:-1]


def recorded_profile():
    """What `seatrial nightly run` would load."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--set", action="append", default=[])
    command, kind, site, *rest = recorded()
    assert (command, kind) == ("nightly", "run")
    return load_profile(Path(site), parser.parse_known_args(rest)[0].set)


def assert_whole(profile):
    """It is the staging profile, and each file that it names is there."""
    assert (profile.name, profile.gpu_budget, profile.slurm.setup) == ("staging", 4, "echo ${HOME}")
    assert profile.kubernetes.pod_spec == {"a": 1, "b": "2"}
    assert profile.kai
    assert profile.ray.read_token() == VARIABLES["RAY_TOKEN"]
    assert profile.notify[0].url.get_secret_value() == VARIABLES["HOOK"]
    assert profile.ray.ca_file.read_text() == profile.notify[0].ca_file.read_text() == "an authority\n"
    assert profile.queue.read_token() == "given to the job"
    options = parse_qs(urlsplit(profile.slurm.host).query)
    assert options.keys() == {"timeout", "ssh_config"}
    settings = subprocess.check_output(["ssh", "-T", "-G", "-F", *options["ssh_config"], "login.example"], text=True)
    files = re.findall(r"^(?:identityfile|userknownhostsfile) (.*)", settings, re.MULTILINE)
    assert [Path(file).read_text().strip() for file in files] == ["given to the job"] * 2


@pytest.mark.parametrize("are_set", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_names_its_secrets_and_holds_none(operator, monkeypatch, kind, are_set):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value if are_set else "")
    assert operator.write(kind) == 0, operator.said
    for line in ("RAY_TOKEN: for ray.token", "HOOK: for notify.0.url", "BUDGET: for gpu_budget (optional)"):
        assert line in operator.said
    assert "swordfish" not in operator.said
    assert [path for path, content in written().items() if b"swordfish" in content] == []


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("notify: [{url: 'https://chat.example/hooks/swordfish'}]", "notify.0.url"),
        ("ray: {token: '${RAY_TOKEN:-swordfish}'}", "ray.token"),
        ("ray: {headers: {X-Api-Key: swordfish, X-Team: ml}}", "ray.headers.X-Api-Key"),
        ("slurm: {setup: 'export HF_TOKEN=swordfish; module load ${MODULE}'}", "slurm.setup"),
    ],
)
def test_a_secret_in_the_profile_reaches_no_job(operator, monkeypatch, line, key):
    monkeypatch.setenv("RAY_TOKEN", "another")
    operator.put("profiles/own.yaml", f"extends: staging\n{line}")
    assert operator.write("github", site="own") == 4
    assert f"{key} would put a secret into the repository" in operator.said
    assert operator.write("kubernetes", site="own") == 0
    assert re.search(rf"SEATRIAL_\w+: for {key}\n", operator.said)
    assert [path for path, content in written().items() if b"swordfish" in content] == []


@pytest.mark.parametrize(
    ("kind", "words", "said"),
    [
        ("cron", ["--set", "ray.token=swordfish"], "ray.token would put a secret into the job"),
        ("cron", ["--set", "ray.dashbord=x"], "Did you mean dashboard"),
        ("cron", ["--nodes", "gpu-[1"], "--nodes"),
        ("cron", ["-o", "two\nlines"], "a line break"),
        ("kubernetes", ["--set", "slurm.host=local://"], "the job's own pod"),
        ("kubernetes", ["--image", "a b"], "not an image's name"),
        ("kubernetes", ["--site", "lab"], "on this machine only"),
        ("github", ["-o", "../out"], "outside this folder"),
        ("gitlab", ["--report-dir=x"], "Leave out --report-dir"),
    ],
)
def test_what_could_not_work_is_refused(operator, kind, words, said):
    assert operator.write(kind, *words) == 4
    assert said in operator.said
    assert "swordfish" not in operator.said
    assert not written()


def test_nothing_is_written_over_unasked(operator):
    assert operator.write("systemd") == operator.write("systemd") == 0
    Path("nightly/staging/run.sh").unlink()
    before = written()
    assert operator.write("systemd", "--at", "3:05") == 4
    assert "seatrial-staging.timer; nothing was written" in operator.said
    assert written() == before
    assert operator.write("systemd", "--at", "3:05", "--force") == 0
    assert "OnCalendar=*-*-* 03:05:00" in Path("nightly/staging/seatrial-staging.timer").read_text()


def test_cron_starts_the_night_with_its_variables(operator, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(operator.program("python", f'set -- "$@" "$PWD"; {RECORD}')))
    assert operator.write("cron", "--at", "23:05", "--set", "name=50% 'x'") == 0
    *when, command = Path("nightly/staging/crontab").read_text().split(" ", 5)
    assert when == ["5", "23", "*", "*", "*"]
    assert not re.search(r"(?<!\\)%|\\\\", command)
    subprocess.run(command.replace("\\%", "%"), shell=True, cwd="/", check=True)
    here = Path.cwd()
    variables = f"--env-file={here}/config/seatrial/staging.env"
    options = [variables, f"--report-dir={here}/seatrial-reports", "--set=name=50% 'x'"]
    assert recorded() == ["-m", "seatrial", "nightly", "run", f"{here}/profiles/staging.yaml", *options, str(here)]
    operator.validate("shellcheck", "nightly/staging/run.sh")


def test_systemd_reads_the_units(operator, tmp_path):
    assert operator.write("systemd", "--set", "timeouts.run=2h") == 0
    units = [shutil.copy(unit, tmp_path) for unit in sorted(Path("nightly/staging").glob("seatrial-staging.*"))]
    settings = dict(re.findall(r"^(\w+)=(.*)", Path(units[0]).read_text(), re.MULTILINE))
    assert not re.search("[%$]", re.sub(r"%%|\$\$", "", settings["ExecStart"]))
    words = shlex.split(settings["ExecStart"].replace("%%", "%").replace("$$", "$"))
    assert words == ["/bin/sh", f"{Path.cwd()}/nightly/staging/run.sh"]
    assert settings["TimeoutStartSec"] == "180min"
    operator.validate("systemd-analyze", "verify", "--man=no", "--generators=no", *units)


@pytest.fixture
def runner(operator, monkeypatch, tmp_path):
    """Moves to a clone of the repository, which has none of the operator's secret files."""

    def clone():
        shutil.move(Path.cwd(), tmp_path / "runner/clone")
        monkeypatch.chdir(tmp_path / "runner/clone")
        monkeypatch.setenv("RECORDED", str(tmp_path / "recorded"))
        for name in ("kubeconfig", "token"):
            Path("profiles", name).unlink()
        for name, value in VARIABLES.items():
            monkeypatch.setenv(name, value)
        operator.program(".venv/bin/seatrial", RECORD)
        monkeypatch.setenv("PATH", f"{Path('.venv/bin').absolute()}:{os.environ['PATH']}")

    (tmp_path / "runner").mkdir()
    return clone


def test_github_gets_a_whole_profile(operator, runner):
    assert operator.write("github", "--set", f"kai.version={operator.odd.replace('${', '$${')}") == 0, operator.said
    runner()
    path = Path(".github/workflows/seatrial-staging.yml")
    steps = {step.get("name"): step for step in yaml.safe_load(path.read_text())["jobs"]["site"]["steps"]}

    def do(name):
        assert "${{" not in steps[name]["run"]
        env = {key: VARIABLES.get(key, "given to the job") for key in steps[name].get("env", {})}
        subprocess.run(["bash", "-ec", steps[name]["run"]], env=os.environ | env, check=True)

    assert Path(re.search(r"\S+\.whl", steps["Install"]["run"])[0]).is_file()
    assert steps["Run"]["env"].keys() == steps["Clean up"]["env"].keys() == {*VARIABLES, "BUDGET"}
    do("Write the secret files")
    do("Run")
    assert_whole(profile := recorded_profile())
    assert profile.kai.version == operator.odd
    assert profile.kubernetes.kubeconfig.stat().st_mode & 0o777 == 0o600
    assert f"--report-dir={steps['Keep the history']['with']['path'].removesuffix('/*/history')}" in recorded()
    settings = [word for word in recorded() if word.startswith("--set")]
    do("Clean up")
    assert recorded() == ["clean", "--site=./profiles/staging.yaml", *settings]
    do("Remove the secret files")
    assert not profile.kubernetes.kubeconfig.exists()
    operator.validate("actionlint", path)


def test_gitlab_gets_a_whole_profile(operator, runner, tmp_path):
    assert operator.write("gitlab") == 0
    files = dict.fromkeys(re.findall(r"(SEATRIAL_STAGING_\w+):", operator.said), str(tmp_path / "file"))
    operator.put(tmp_path / "file", "given to the job")
    runner()
    job = yaml.safe_load(Path("nightly/staging/gitlab-ci.yml").read_text())["seatrial-staging"]
    assert job["rules"] == [{"if": '$SEATRIAL_JOB == "staging"'}]
    assert "the variable SEATRIAL_JOB=staging" in operator.said
    _, install, *lines = job["before_script"]
    assert Path(install.split()[-1]).is_file()
    script = ["bash", "-ec", "\n".join(lines + job["script"])]
    assert "KUBECONFIG: is not set" in subprocess.run(script, capture_output=True, text=True).stderr
    subprocess.run(script, env=os.environ | files, check=True)
    assert_whole(profile := recorded_profile())
    subprocess.run(["bash", "-ec", *job["after_script"]], check=True)
    assert recorded()[0] == "clean"
    assert not profile.kubernetes.kubeconfig.exists()


def objects_of(path="nightly/staging/cronjob.yaml"):
    return list(yaml.safe_load_all(Path(path).read_text()))


def test_the_cronjob_gets_a_whole_profile_and_the_sites_checks(operator, monkeypatch, tmp_path):
    check = operator.put("our $(checks)/test_ours.py", "def test_ours():\n    assert True\n")
    assert operator.write("kubernetes", "--also", check.parent) == 0, operator.said
    site, *words = operator.mount(objects_of(), tmp_path / "pod")
    shutil.rmtree(Path.cwd())
    monkeypatch.chdir(tmp_path / "pod")
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    assert_whole(profile := load_profile(Path(site)))
    assert (profile.kubernetes.in_cluster, profile.kubernetes.namespace) == (True, "seatrial")
    assert words == ["--also", "our $(checks)"]
    assert Path(words[1], "test_ours.py").is_file()


@pytest.mark.parametrize(
    ("words", "source", "namespace"),
    [
        ([], "rbac.yaml", "seatrial"),
        (["--set", "kai.admin_queues=[a]", "--set", "kubernetes.namespace=ours"], "rbac-one-namespace.yaml", "ours"),
        (["--set", "kai=false"], "rbac-one-namespace.yaml", "seatrial"),
    ],
)
def test_the_cronjob_has_the_rights_of_deploy_under_its_own_names(operator, words, source, namespace):
    assert operator.seatrial("show", f"deploy/{source}") == 0
    deployed = list(yaml.safe_load_all(operator.said))
    assert operator.write("kubernetes", *words) == 0
    objects = objects_of()
    assert [item["rules"] for item in objects if "rules" in item] == [i["rules"] for i in deployed if "rules" in i]
    assert [item["kind"] for item in objects].count("Namespace") == (namespace == "seatrial")
    for item in (item for item in objects if item["kind"] != "Namespace"):
        assert item["metadata"]["name"].startswith("seatrial-staging")
        assert item["metadata"].get("namespace", namespace) == namespace


def test_a_cronjob_in_another_cluster_gets_no_rights_there(operator):
    assert operator.write("kubernetes", "--other-cluster") == 0
    assert [item["kind"] for item in objects_of()] == ["Namespace", "ConfigMap", "PersistentVolumeClaim", "CronJob"]
    assert "--from-file=kubernetes-kubeconfig=" in operator.said


def test_a_jobs_wheel_needs_what_the_checkout_needs_now(operator):
    assert operator.write("gitlab") == 0
    with zipfile.ZipFile(*Path("nightly/staging").glob("*.whl")) as wheel:
        (text,) = (wheel.read(name).decode() for name in wheel.namelist() if name.endswith("/METADATA"))
    needed = tomllib.loads(shipped.text("pyproject.toml"))["project"]["dependencies"]
    assert re.findall(r"(?m)^Requires-Dist: ([^;\n]*)$", text) == needed


def test_show_names_what_it_has(operator):
    assert operator.seatrial("show", "../pyproject.toml") == 4
    assert "examples/site-checks/test_shared_storage.py" in operator.said


@pytest.mark.long
def test_two_nights_of_the_script_make_one_history(operator):
    operator.put("profiles/here.yaml", "machines: {host: 'local://'}\ngpu_budget: ${BUDGET}\n")
    operator.put("ours/test_ours.py", "def test_ours(run):\n    assert run.profile.gpu_budget == 3\n")
    operator.put("config/seatrial/here.env", "BUDGET=3\n")
    assert operator.write("cron", "-k", "no_such_check", site="here") == 4
    assert operator.write("cron", "--also", "ours", "-k", "test_ours", site="here") == 0
    for _ in range(2):
        script = ["/bin/sh", Path("nightly/here/run.sh").absolute()]
        subprocess.run(script, cwd="/", env={"HOME": Path.cwd(), "LOGNAME": "me"}, check=True)
    assert verdict.load(Path("seatrial-reports/here")).verdict == "accepted"
    assert len(list(Path("seatrial-reports/here/history/here").glob("*.json"))) == 2
