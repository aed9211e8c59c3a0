import os
import shutil

import allure
import pytest

from seatrial import cli, redaction
from seatrial.fixtures import allure_bridge
from seatrial.reports import allure_tool

EVERY_ALLURE = list(dict.fromkeys(filter(None, (shutil.which("allure", path=path) for path in os.get_exec_path()))))


@pytest.mark.parametrize(
    "tool", EVERY_ALLURE or ["allure"], ids=lambda tool: f"tool{[*EVERY_ALLURE, tool].index(tool)}"
)
def test_the_real_tool_makes_one_quiet_file_with_categories_and_history(make, publish, program, visit, tool):
    run = make.varied(2)
    run.stopped = "it got SIGTERM"
    run.checks[2].reason += "\n" + make.HOSTILE
    run.checks[2].caveats = [make.HOSTILE]
    folder = publish(make.run(make.check("gang_starts_together")), make.varied(1), run)
    assert cli.main(["report", str(folder), "--allure", program(tool)]) == 0
    assert b"googletagmanager" not in (folder / "allure.html").read_bytes()

    page = visit(folder / "allure.html")
    for text in ("staging: rejected, 1 check failed", "v0.17.0, stand-in", "#3", "The cluster is broken", "Waived"):
        page.get_by_text(text).first.wait_for()
    for text in ("Blocked: could not be tried", "The run is incomplete"):
        assert page.get_by_text(text).count() == 1
    assert page.get_by_text("defects").count() == 0
    for text in ("Suites", "KAI Scheduler (stand-in)", "Things", "Gang starts together"):
        page.get_by_text(text, exact=True).locator("visible=true").first.click()
        page.wait_for_url("**#suites**")
        page.get_by_text("Environment", exact=True).wait_for(state="hidden")
    page.get_by_text("Wait for the refusal").wait_for()
    assert page.evaluate("window.hacked") is None
    page.get_by_text("History", exact=True).click()
    page.get_by_text("(1 of 3)").wait_for()


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        (None, 4, "npm install -g allure"),
        ("echo hello", 4, "is not the Allure tool"),
        ("echo JAVA_HOME is not set; exit 1", 1, "JAVA_HOME is not set"),
        ("echo 2.0.0", 1, "wrote no page"),
        ("echo 2.0.0; mkdir -p report; echo www.googletagmanager.com > report/index.html", 1, "analytics"),
        ("sleep 600 & wait", 1, "did not end"),
    ],
)
def test_a_missing_or_broken_tool_is_named(make, publish, tmp_path, monkeypatch, capsys, script, code, said):
    folder, tool = publish(make.varied()), tmp_path / "allure"
    if script:
        tool.write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)
    if said == "did not end":
        monkeypatch.setattr(allure_tool, "TIME_LIMIT", 0.2)
    assert cli.main(["report", str(folder), "--allure", str(tool)]) == code
    assert said in capsys.readouterr().err
    assert not (folder / "allure.html").exists()


def test_a_sites_allure_calls_become_evidence(record, tmp_path, monkeypatch, request):
    monkeypatch.setattr(redaction, "_known", frozenset({"hunter2-hunter2"}))
    (tmp_path / "df.txt").write_text("98% full")
    undo = allure_bridge.install()
    request.addfinalizer(undo)
    with allure.step("outer"), pytest.raises(ZeroDivisionError), allure.step("inner"):
        divmod(1, 0)
    allure.attach(b"key hunter2-hunter2", name="log")
    allure.attach(b"\x89PNG\0")
    allure.attach.file(tmp_path / "df.txt")
    undo()
    allure.attach("too late")

    assert [(step.title, step.ok) for step in record.steps] == [("outer", True), ("inner", False)]
    assert [(attachment.name, attachment.text[:18]) for attachment in record.attachments] == [
        ("log", "key ***"),
        ("attachment", "[5 bytes of binary"),
        ("df.txt", "98% full"),
    ]
