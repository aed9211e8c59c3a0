"""What must hold of every check and every fault, without running any."""

import json
import re
import subprocess
import sys

import pytest

from seatrial.lab.faults import all_faults, faults_of
from seatrial.lab.part import PARTS
from seatrial.systems import TITLES

DESCRIBE = """
import dataclasses, json, sys
from seatrial.fixtures.collecting import collect
from seatrial.fixtures.selection import describe
checks = [dataclasses.asdict(describe(item)) for item in collect(["--site=lab"])]
print(json.dumps({"checks": checks, "modules": list(sys.modules)}))
"""


@pytest.fixture(scope="module")
def collected(pytestconfig):
    return json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE], cwd=pytestconfig.rootpath))


def test_every_check_is_turned_red_by_some_fault_and_no_fault_names_a_stranger(collected):
    red = {check for _, fault in all_faults().values() for check in fault.turns_red}
    assert red == {check["id"] for check in collected["checks"]}


def test_every_fault_has_a_name_of_its_own_and_a_cause_to_look_for():
    faults = [fault for part in PARTS for fault in faults_of(part)]
    assert len(faults) == len(all_faults()) >= 40
    assert [fault.name for fault in faults if not fault.turns_red or re.search(fault.says, "")] == []


def test_every_check_says_what_it_proves_and_sits_in_its_systems_folder(collected):
    assert [c["id"] for c in collected["checks"] if not (c["proves"] and c["id"].startswith(f"{c['system']}/"))] == []


def test_the_smoke_checks_submit_something_to_each_scheduler(collected):
    submitting = {check["system"] for check in collected["checks"] if "smoke" in check["markers"] and check["creates"]}
    assert submitting >= set(TITLES) - {"kubernetes"}


def test_collection_loads_no_client(collected):
    assert [name for name in collected["modules"] if name.startswith(("seatrial.clients.", "kubernetes", "ray."))] == []


def test_the_links_between_pages_lead_somewhere(pytestconfig):
    pages = [pytestconfig.rootpath / "README.md", *pytestconfig.rootpath.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name}: {link}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings}, f"{page.name}: {link}"


def test_the_generated_pages_are_up_to_date(pytestconfig):
    assert subprocess.check_output([sys.executable, "docs/generate.py"], cwd=pytestconfig.rootpath, text=True) == ""
