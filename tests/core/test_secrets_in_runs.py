"""Secrets and CI commands, followed through real runs to the terminal and every file."""

import base64
import hashlib
import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest


def planted(name):
    return "Zq" + hashlib.sha256(name.encode()).hexdigest()[:30]


NAMES = ("registry", "jwt", "setup", "opaque", "set", "query", "user", "file", "late", "other", "usage")
SECRETS = {name: planted(name) for name in NAMES}
CHECKS = """
    import base64, hashlib, logging, subprocess, sys, warnings
    from seatrial import redaction
    def planted(name): return "Zq" + hashlib.sha256(name.encode()).hexdigest()[:30]
    TOKEN = os.environ["REGISTRY_TOKEN"]
    EVERY = " ".join(map(planted, ["registry", "jwt", "setup", "opaque", "set", "query", "user", "file"]))
    COMMANDS = "first\\n::error::planted\\n  ::add-mask::planted\\rx ##vso[task.complete]planted ##[error]planted"
    print(EVERY)

    def test_early():
        evidence.attach("log", "x" * 31_985 + planted("late") + "x" * 50_000)
        raise Failed(planted("late"))
    def test_prints(record_property, record_testsuite_property):
        print(EVERY, COMMANDS)
        print(EVERY, file=sys.stderr)
        subprocess.run(["sh", "-c", 'echo "$0"; echo "$0" >&2', EVERY + COMMANDS])
        logging.error("%s %s", EVERY, COMMANDS)
        warnings.warn(EVERY + COMMANDS)
        record_property(TOKEN, EVERY)
        record_testsuite_property("suite", EVERY)
        evidence.caveat(EVERY + COMMANDS)
    def test_raises():
        long = "x" * 110 + TOKEN * 4
        raise RuntimeError(EVERY + base64.b64encode(f"me:{TOKEN}".encode()).decode() + COMMANDS)
    def test_compares(): assert {"a": [TOKEN] * 9} == {"a": TOKEN[:-1]}
    def test_is_cut(): raise Failed(f"{TOKEN[-12:]} and {TOKEN[:12]}", hint=COMMANDS)
    def test_skips(): pytest.skip(EVERY + COMMANDS)
    @pytest.mark.parametrize("value", [TOKEN, planted("jwt"), pytest.param(1, id=planted("setup"))])
    def test_parameter(value, toy): toy.create()
    @pytest.mark.creates(f"a pod with {TOKEN}")
    def test_described(): pass
    test_described.__doc__ = f"Uses {TOKEN}."
    def test_state():
        for file in Path(os.environ["XDG_STATE_HOME"]).rglob("*"):
            try: content = file.read_bytes()
            except OSError: continue
            assert not [word for word in EVERY.split() if word.encode() in content], file.name
    def test_learns(): redaction.register(planted("late"))
"""


@pytest.fixture
def site(project):
    project.env |= {"REGISTRY_TOKEN": SECRETS["registry"], "SLURM_JWT": SECRETS["jwt"], "OPAQUE": SECRETS["opaque"]}
    project.env |= {"PLACE": "upstairs"}
    (project.folder / "token").write_text(SECRETS["file"])
    project.profile(f"""\
        name: ${{PLACE}}
        ray:
          dashboard: http://{SECRETS["user"]}@ray.invalid/?access_token={SECRETS["query"]}
          token_file: token
        slurm:
          host: local://
          setup: export A=${{SLURM_JWT}} B=${{OPAQUE}} HF_TOKEN={SECRETS["setup"]}
    """)
    project.checks(CHECKS)
    return project


def leaks(text):
    """The secrets of which eight characters in a row are in `text`."""
    basic = base64.b64encode(f"me:{SECRETS['registry']}".encode()).decode()[4:]
    secrets = SECRETS | {"basic": basic}
    return [name for name, value in secrets.items() if any(value[at : at + 8] in text for at in range(len(value) - 7))]


def commands(text):
    return [line for line in text.splitlines() if line.lstrip().startswith("::") or re.search(r"##(vso)?\[", line)]


@pytest.mark.parametrize(
    "options", [["-n2", "-vv", "-rA", "--tb=long", "--showlocals"], ["-s", "--log-cli-level=INFO"]], ids=["xdist", "-s"]
)
def test_no_secret_reaches_the_terminal_or_any_file(site, options):
    files = ["--junitxml=out/pytest.xml", "--log-file=out/pytest.log", "--alluredir=out/allure"]
    assert site.run(*options, *files, "--set", f"queue.token=it's \"{SECRETS['set']}") == 1
    assert (leaks(site.output), commands(site.output)) == ([], [])
    assert "error::planted" in site.output
    assert "upstairs" in site.output
    for folder in (site.reports, site.folder / "out", Path(os.environ["XDG_STATE_HOME"])):
        for file in filter(Path.is_file, folder.rglob("*")):
            assert not leaks(file.read_text(errors="replace")), file
    assert ElementTree.parse(site.folder / "out/pytest.xml").find(".//property[@name='***']") is not None
    assert site.outcomes["state"] == "passed"
    assert [site.outcomes[f"parameter[***{end}]"] for end in ("", "-2", "-3")] == ["passed"] * 3
    assert "--set 'queue.token=***'" in site.records["raises"]["rerun"]
    assert "\n::error::planted" in site.records["raises"]["reason"]


def test_a_masked_id_selects_its_check_and_plan_shows_no_secret(site):
    assert site.seatrial("plan", "--site=toy.yaml", "--json", "test_site.py::test_parameter[***-2]") == 0
    assert json.loads(site.output)["checks"][-1]["id"] == "test_site.py::test_parameter[***-2]"


def test_errors_of_usage_and_collection_show_no_secret(site):
    usage = SECRETS["usage"]
    for command in (
        ["doctor", "--site=toy.yaml", "--sett", f"queue.token={usage}"],
        ["doctor", "--site=toy.yaml", "--set", "queue.token", usage],
        ["doctor", "--site=toy.yaml", "--set", f"queue.token: {usage}=="],
        ["doctor", "--site=toy.yaml", "--set", f"queue.token_file={usage}"],
        ["doctor", f"--site=https://{usage}@example.invalid/a.yaml"],
    ):
        assert (site.seatrial(*command), leaks(site.output)) == (4, []), command
    assert (site.run(f"--sett=queue.token={usage}"), leaks(site.output)) == (4, [])
    broken = "import os\nraise RuntimeError(os.environ['REGISTRY_TOKEN'] + '\\n::error::a')"
    for name in ("test_site.py", "conftest.py"):
        (site.folder / name).write_text(broken)
        assert site.run() not in (0, 1)
        assert "RuntimeError: ***" in site.output
        assert (leaks(site.output), commands(site.output)) == ([], [])


def test_an_internal_error_shows_no_secret(site):
    hook = "import os\ndef pytest_runtest_logstart(): raise RuntimeError(os.environ['REGISTRY_TOKEN'])"
    (site.folder / "conftest.py").write_text(hook)
    site.run()
    assert "RuntimeError: ***" in site.output
    assert not leaks(site.output)
